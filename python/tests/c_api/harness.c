#include "harness.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

const ep4j_spec full_spec = {.struct_size = sizeof(ep4j_spec),
                             .experts = EXPERTS,
                             .top_k = TOP_K,
                             .hidden = HIDDEN,
                             .max_tokens = MAX_TOKENS,
                             .max_decode_tokens = MAX_TOKENS,
                             .spare_slots = RANKS * SLOTS - EXPERTS,
                             .row_types = 1 << EP4J_BF16 | 1 << EP4J_FP32 | 1 << EP4J_FP8_E4M3 | 1 << EP4J_UINT8,
                             .output_type = EP4J_FP32,
                             .layouts = 1 << EP4J_LAYOUT_TOKEN | 1 << EP4J_LAYOUT_EXPERT | 1 << EP4J_LAYOUT_MASKED,
                             .max_expert_alignment = 4,
                             .max_scale_bytes = HIDDEN / 16,
                             .lanes = 2,
                             .channel_bytes = WINDOW_BYTES,
                             .kernel_channels = 1};

const ep4j_spec channel_spec = {.struct_size = sizeof(ep4j_spec), .channel_bytes = WINDOW_BYTES};

const char* const* config;
int across_hosts;

static pthread_barrier_t all_ranks;

void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  printf("FAILED %s:%d: %s\nThe thread's last error: %s\n", file, line, condition, ep4j_error_message());
  fflush(stdout);
  _exit(1);
}

void check_status(ep4j_status found, ep4j_status wanted, const char* text, const char* call, const char* file,
                  int line) {
  if (found == wanted && strstr(ep4j_error_message(), text) != NULL) return;
  printf("The status is %d, and should be %d with the text '%s'.\n", found, wanted, text);
  check(0, call, file, line);
}

int64_t error_detail(const char* name) {
  int64_t value = 0;
  for (int32_t index = 0;; index++) {
    const char* found = ep4j_error_detail(index, &value);
    check(found != NULL, name, __FILE__, __LINE__);
    if (strcmp(found, name) == 0) return value;
  }
}

int is_fault(const char* kind, int culprit) {
  SIZED(ep4j_fault, fault);
  ep4j_get_fault(&fault);
  return strcmp(fault.kind, kind) == 0 && fault.culprit_count == 1 && fault.culprits[0] == culprit;
}

void barrier(void) { pthread_barrier_wait(&all_ranks); }

void sleep_millis(int millis) {
  const struct timespec duration = {millis / 1000, millis % 1000 * 1000000L};
  nanosleep(&duration, NULL);
}

static int32_t gather_among_threads(void* context, const void* mine, void* all, size_t bytes, double seconds) {
  static const void* parts[RANKS];
  CHECK(seconds > 0);
  parts[((Rank*)context)->rank] = mine;
  barrier();
  for (int rank = 0; rank < RANKS; rank++) memcpy((char*)all + rank * bytes, parts[rank], bytes);
  barrier();
  return 0;
}

ep4j_options thread_options(Rank* self) {
  const ep4j_options options = {.struct_size = sizeof(options),
                                .config = config,
                                .all_gather = gather_among_threads,
                                .context = self,
                                .rank = self->rank,
                                .ranks = RANKS};
  return options;
}

ep4j_group* open_group(Rank* self, const ep4j_spec* spec) {
  const ep4j_options options = thread_options(self);
  ep4j_group* group;
  OK(ep4j_open(spec, &options, &group));
  return group;
}

static void* run_rank(void* argument) {
  static const Case* const tables[] = {borrowed_cases, owned_cases,  placement_cases, collective_cases,
                                       error_cases,    struct_cases, group_cases};
  Rank* self = argument;
  self->group = open_group(self, &full_spec);
  for (size_t table = 0; table < sizeof(tables) / sizeof(*tables); table++) {
    for (const Case* next = tables[table]; next->name != NULL; next++) {
      next->run(self);
      OK(ep4j_check(self->group));
      barrier();
      if (self->rank == 0) printf("passed %s\n", next->name);
    }
  }
  OK(ep4j_free(self->group));
  return NULL;
}

void run_cases(const char* const* settings) {
  config = settings;
  for (; *settings != NULL; settings++) across_hosts |= strstr(*settings, "simulate.hosts") != NULL;
  CHECK(pthread_barrier_init(&all_ranks, NULL, RANKS) == 0);
  Rank ranks[RANKS];
  pthread_t threads[RANKS];
  for (int rank = 0; rank < RANKS; rank++) {
    ranks[rank].rank = rank;
    CHECK(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]) == 0);
  }
  for (int rank = 0; rank < RANKS; rank++) pthread_join(threads[rank], NULL);
}
