/* Opening, describing and ending groups. A case that ends a group opens its own. */
#include <pthread.h>
#include <stdio.h>

#include "step.h"

static void info_and_plan(Rank* self) {
  SIZED(ep4j_info, info);
  OK(ep4j_set_timeout(self->group, 21.5));
  OK(ep4j_get_info(self->group, NULL, &info));
  CHECK(info.rank == self->rank && info.ranks == RANKS && info.device == EP4J_CPU && info.generation == 0);
  CHECK(info.first_expert == 2 * self->rank && info.local_experts == SLOTS && info.output_type == EP4J_FP32);
  CHECK(info.timeout_seconds == 21.5);

  SIZED(ep4j_plan, plan);
  OK(ep4j_get_plan(self->group, &plan));
  /* Neither an error nor another thread's calls end the life of the plan's text. */
  FAILS(ep4j_get_plan(self->group, NULL), BAD_ARGUMENT, "NULL");
  barrier();
  CHECK(plan.hosts == 1 + across_hosts && plan.islands[1] == 0 && plan.islands[2] == across_hosts);
  CHECK(strstr(plan.network, across_hosts ? "tcp" : "none") != NULL);
  CHECK(strncmp(plan.summary + strlen("path "), plan.path, strlen(plan.path)) == 0);
  CHECK(strstr(plan.explanation, "capacity") != NULL);
}

static void metrics(Rank* self) {
  SIZED(ep4j_info, info);
  SIZED(ep4j_metric, metric);
  OK(ep4j_get_info(self->group, NULL, &info));
  char own_tag[16];
  snprintf(own_tag, sizeof(own_tag), "rank=%d", self->rank);
  int refusals = 0;
  for (int32_t index = 0; index < info.metrics; index++) {
    OK(ep4j_get_metric(self->group, index, &metric));
    int own = 0;
    for (const char* const* tag = metric.tags; *tag != NULL; tag++) own += strcmp(*tag, own_tag) == 0;
    CHECK(own == 1 && strlen(metric.description) > 0);
    if (strcmp(metric.name, "ep4j.refusals") == 0 && metric.cumulative) refusals += (int)metric.value;
  }
  CHECK(refusals > 20);
  FAILS(ep4j_get_metric(self->group, info.metrics, &metric), BAD_ARGUMENT, "metrics run from 0");
  FAILS(ep4j_get_metric(self->group, -1, &metric), BAD_ARGUMENT, "metrics run from 0");
}

static int32_t refuse(void* context, const void* mine, void* all, size_t bytes, double seconds) {
  (void)mine, (void)all, (void)bytes;
  *(double*)context = seconds;
  return 7;
}

static int32_t copy_nothing(void* context, const void* mine, void* all, size_t bytes, double seconds) {
  (void)context, (void)mine, (void)all, (void)bytes, (void)seconds;
  return 0;
}

static void bad_specs_and_options(Rank* self) {
  if (self->rank != 0) return;
  ep4j_group* group;
  ep4j_spec spec = full_spec;
  spec.top_k = 0;
  FAILS(ep4j_open(&spec, NULL, &group), BAD_CONFIG, "top_k is 0");
  spec = full_spec, spec.row_types = 1;
  FAILS(ep4j_open(&spec, NULL, &group), BAD_CONFIG, "a bit of row_types");
  spec = full_spec, spec.max_received_rows = -1;
  FAILS(ep4j_open(&spec, NULL, &group), BAD_CONFIG, "max_received_rows");
  spec = full_spec, spec.channel_bytes = 0;
  FAILS(ep4j_open(&spec, NULL, &group), BAD_CONFIG, "channel_bytes");

  double seconds = 0;
  const char* settings[] = {"rendezvous.timeout = 3s", "device=cpu", NULL};
  ep4j_options options = {.struct_size = sizeof(options), .config = settings, .context = &seconds, .ranks = 2};
  FAILS(ep4j_open(&channel_spec, &options, &group), BAD_CONFIG, "no all_gather");
  options.all_gather = refuse;
  FAILS(ep4j_open(&channel_spec, &options, &group), SETUP_FAILED, "all_gather returned 7");
  CHECK(seconds == 3 && group == NULL);
  options.all_gather = copy_nothing;
  FAILS(ep4j_open(&channel_spec, &options, &group), SETUP_FAILED, "other bytes than the ranks brought");
  options.rank = 2;
  FAILS(ep4j_open(&channel_spec, &options, &group), BAD_CONFIG, "rank 2 of 2");

  options = (ep4j_options){.struct_size = sizeof(options), .config = settings, .config_file = "no-such-file.conf"};
  FAILS(ep4j_open(&channel_spec, &options, &group), BAD_CONFIG, "no-such-file.conf");
  options.config_file = NULL, options.profile = "no-such-profile";
  FAILS(ep4j_open(&channel_spec, &options, &group), BAD_CONFIG, "no-such-profile");
  options.profile = NULL, settings[0] = "no-such-key=1";
  FAILS(ep4j_open(&channel_spec, &options, &group), BAD_CONFIG, "no-such-key");
  settings[0] = "timeout";
  FAILS(ep4j_open(&channel_spec, &options, &group), BAD_CONFIG, "key=value");
}

static void ranks_with_different_specs(Rank* self) {
  const ep4j_options options = thread_options(self);
  ep4j_spec spec = channel_spec;
  ep4j_group* group;
  spec.kernel_channels = self->rank == 1;
  FAILS(ep4j_open(&spec, &options, &group), SETUP_FAILED, "kernel_channels");
}

static void record_message(void* context, int32_t level, const char* message) {
  if (level == EP4J_LOG_INFO && strstr(message, "path ") != NULL) ++*(int*)context;
}

static void one_rank_with_a_name_and_a_logger(Rank* self) {
  if (self->rank != 0) return;
  const char* const settings[] = {"device=cpu", NULL};
  const ep4j_options options = {.struct_size = sizeof(options), .config = settings, .name = "solo"};
  const ep4j_spec spec = {.struct_size = sizeof(spec)};
  ep4j_group* group;
  int messages = 0;
  ep4j_set_logger(record_message, &messages, EP4J_LOG_INFO);
  OK(ep4j_open(&spec, &options, &group));
  ep4j_set_logger(NULL, NULL, EP4J_LOG_WARNING);
  ep4j_chain_signal_handlers();
  CHECK(messages > 0);
  SIZED(ep4j_metric, metric);
  OK(ep4j_get_metric(group, 0, &metric));
  int named = 0;
  for (const char* const* tag = metric.tags; *tag != NULL; tag++) named += strstr(*tag, "solo") != NULL;
  CHECK(named == 1);

  Step step;
  ep4j_tensor window;
  ep4j_channels* channels;
  make_step(&step, 0, MAX_TOKENS);
  FAILS(ep4j_dispatch(group, &step.dispatch), ILLEGAL_STATE, "without experts");
  FAILS(ep4j_get_window(group, &window), ILLEGAL_STATE, "channel_bytes");
  FAILS(ep4j_get_channels(group, &channels), ILLEGAL_STATE, "kernel_channels");
  OK(ep4j_free(group));
}

static void memory_lasts_from_close_to_free(Rank* self) {
  ep4j_group* group = open_group(self, &full_spec);
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  const ep4j_batch batch = batch_of(group, &step);
  ep4j_tensor window;
  OK(ep4j_get_window(group, &window));
  memset(window.data, 1, WINDOW_BYTES);
  OK(ep4j_dispatch(group, &step.dispatch));
  const int32_t rows = *(int32_t*)batch.row_count.data;
  OK(ep4j_close(group));
  OK(ep4j_close(group));
  barrier();

  CHECK(*(int32_t*)batch.row_count.data == rows && ((char*)window.data)[WINDOW_BYTES - 1] == 1);
  CHECK(*row_of(batch.rows, 0) == token_value(0, *(int32_t*)batch.source_tokens.data, 0));
  *row_of(batch.outputs, batch.outputs.shape[0] - 1) = 1;
  SIZED(ep4j_info, info);
  OK(ep4j_get_info(group, NULL, &info));
  FAILS(ep4j_combine(group, &step.combine), ILLEGAL_STATE, "closed");
  FAILS(ep4j_dispatch(group, &step.dispatch), ILLEGAL_STATE, "closed");
  FAILS(ep4j_barrier(group, NULL), ILLEGAL_STATE, "closed");
  FAILS(ep4j_get_window(group, &window), ILLEGAL_STATE, "closed");
  OK(ep4j_close_batch(group, 0));
  OK(ep4j_free(group));
  FAILS(ep4j_check(group), ILLEGAL_STATE, "has been freed");
  FAILS(ep4j_free(group), ILLEGAL_STATE, "has been freed");
  OK(ep4j_free(NULL));
}

static void* abort_soon(void* group) {
  sleep_millis(30);
  OK(ep4j_abort(group, "time is up"));
  return NULL;
}

/* Only rank 0 enters the barrier. All ranks then shrink, which keeps them all. */
static void abort_ends_a_wait_and_shrink_goes_on(Rank* self) {
  ep4j_group* group = open_group(self, &channel_spec);
  if (self->rank == 0) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_soon, group) == 0);
    FAILS(ep4j_barrier(group, NULL), GROUP_FAILED, "aborted: time is up");
    pthread_join(thread, NULL);
    FAILS(ep4j_poll(group), GROUP_FAILED, "time is up");
  }
  barrier();
  SIZED(ep4j_shrunk, shrunk);
  OK(ep4j_shrink(group, &shrunk));
  CHECK(shrunk.new_ranks[RANKS - 1] == RANKS - 1 && shrunk.lost_expert_count == 0);
  OK(ep4j_free(group));
  OK(ep4j_barrier(shrunk.group, NULL));
  OK(ep4j_free(shrunk.group));
}

static void a_silent_rank_is_named(Rank* self) {
  ep4j_group* group = open_group(self, &channel_spec);
  OK(ep4j_set_timeout(group, 0.3));
  if (self->rank == 0) {
    FAILS(ep4j_wait(group, 2, NULL), GROUP_FAILED, "rank 2 did not take part");
    CHECK(is_fault("STALLED", 2));
  }
  barrier();
  const ep4j_status status = ep4j_free(group);
  CHECK(status == EP4J_OK || (self->rank != 0 && status == EP4J_ERROR_GROUP_FAILED));
}

static int32_t interrupt_the_second_time(void* calls) { return ++*(int*)calls == 2; }

static void the_interrupt_check_ends_a_wait(Rank* self) {
  ep4j_group* group = open_group(self, &channel_spec);
  barrier();
  if (self->rank == 0) {
    int calls = 0;
    ep4j_set_interrupt_check(interrupt_the_second_time, &calls);
    FAILS(ep4j_barrier(group, NULL), INTERRUPTED, "ep4j_barrier was interrupted");
    ep4j_set_interrupt_check(NULL, NULL);
    CHECK(calls == 2);
    FAILS(ep4j_check(group), GROUP_FAILED, "interrupted");
  }
  barrier();
  OK(ep4j_free(group));
}

const Case group_cases[] = {CASE(info_and_plan),
                            CASE(metrics),
                            CASE(bad_specs_and_options),
                            CASE(ranks_with_different_specs),
                            CASE(one_rank_with_a_name_and_a_logger),
                            CASE(memory_lasts_from_close_to_free),
                            CASE(abort_ends_a_wait_and_shrink_goes_on),
                            CASE(a_silent_rank_is_named),
                            CASE(the_interrupt_check_ends_a_wait),
                            {NULL, NULL}};
