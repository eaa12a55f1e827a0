/* Structs of earlier and later releases, and pointers that are NULL. */
#include "step.h"

static void an_earlier_releases_structs_are_shorter(Rank* self) {
  ep4j_info info;
  memset(&info, 0x55, sizeof(info));
  info.struct_size = offsetof(ep4j_info, device);
  OK(ep4j_get_info(self->group, NULL, &info));
  CHECK(info.struct_size == offsetof(ep4j_info, device) && info.ranks == RANKS && info.device == 0x55555555);

  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  step.dispatch.struct_size = offsetof(ep4j_dispatch_args, protocol);
  step.dispatch.protocol = step.dispatch.send_only = 99;
  step.combine.struct_size = offsetof(ep4j_combine_args, weights);
  step.combine.reject = "this lies past the struct's end";
  CHECK(run_step(self->group, &step));
}

static void a_later_releases_structs_are_longer(Rank* self) {
  struct {
    ep4j_info known;
    int64_t later, beyond;
  } info = {{.struct_size = sizeof(ep4j_info) + sizeof(int64_t)}, 7, 7};
  OK(ep4j_get_info(self->group, NULL, &info.known));
  CHECK(info.known.rank == self->rank && info.later == 0 && info.beyond == 7);

  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  struct {
    ep4j_dispatch_args known;
    int64_t later;
  } dispatch = {step.dispatch, self->rank == 1};
  dispatch.known.struct_size = sizeof(dispatch);
  FAILS(ep4j_dispatch(self->group, &dispatch.known), BAD_ARGUMENT, "a field that this release of ep4j does not know");
  dispatch.later = 0;
  OK(ep4j_dispatch(self->group, &dispatch.known));
  run_batch(self->group, &step);
  OK(ep4j_combine(self->group, &step.combine));
  CHECK(take_result(&step));
}

static void sizes_that_no_release_has(Rank* self) {
  const size_t sizes[] = {0, 4, sizeof(ep4j_info) + 1, 1 << 20, SIZE_MAX};
  Step step;
  for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
    ep4j_info info = {.struct_size = sizes[i], .rank = 77};
    FAILS(ep4j_get_info(self->group, NULL, &info), BAD_ARGUMENT, "info with an invalid struct_size");
    CHECK(info.rank == 77);
    ep4j_fault fault = {.struct_size = sizes[i]};
    ep4j_get_fault(&fault);
    CHECK(fault.kind == NULL);
    const ep4j_spec spec = {.struct_size = sizes[i]};
    ep4j_group* group;
    FAILS(ep4j_open(&spec, NULL, &group), BAD_ARGUMENT, "spec with an invalid struct_size");

    make_step(&step, self->rank, MAX_TOKENS);
    if (self->rank == 1) step.dispatch.struct_size = sizes[i];
    FAILS(ep4j_dispatch(self->group, &step.dispatch), BAD_ARGUMENT, "rank 1: ep4j_dispatch got args with an invalid");
  }
}

static void null_pointers_on_one_rank_reject_the_call_on_all(Rank* self) {
  const int bad = self->rank == 2;
  Step step;
  SIZED(ep4j_counts, counts);
  make_step(&step, self->rank, MAX_TOKENS);
  FAILS(ep4j_dispatch(self->group, bad ? NULL : &step.dispatch), BAD_ARGUMENT, "NULL for args");
  FAILS(ep4j_begin_dispatch(self->group, &step.dispatch, bad ? NULL : &counts), BAD_ARGUMENT, "NULL for counts");
  OK(ep4j_dispatch(self->group, &step.dispatch));
  FAILS(ep4j_row_count(self->group, 0, NULL), BAD_ARGUMENT, "NULL for rows");
  FAILS(ep4j_combine(self->group, bad ? NULL : &step.combine), BAD_ARGUMENT, "NULL for args");
  CHECK(run_step(self->group, &step));
}

static void null_pointers(Rank* self) {
  ep4j_group* group = self->group;
  ep4j_handle* handle;
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  FAILS(ep4j_open(&full_spec, NULL, NULL), BAD_ARGUMENT, "NULL for group");
  FAILS(ep4j_get_info(group, NULL, NULL), BAD_ARGUMENT, "NULL for info");
  FAILS(ep4j_get_plan(group, NULL), BAD_ARGUMENT, "NULL for plan");
  FAILS(ep4j_get_metric(group, 0, NULL), BAD_ARGUMENT, "NULL for metric");
  FAILS(ep4j_shrink(group, NULL), BAD_ARGUMENT, "NULL for shrunk");
  FAILS(ep4j_get_batch(group, &step.dispatch, NULL), BAD_ARGUMENT, "NULL for batch");
  FAILS(ep4j_dispatch_into(group, &step.dispatch, NULL, &handle), BAD_ARGUMENT, "NULL for buffers");
  FAILS(ep4j_handle_in(group, NULL, &handle), BAD_ARGUMENT, "NULL for memory");
  FAILS(ep4j_new_layer(group, 1, 1, 1, NULL), BAD_ARGUMENT, "NULL for layer");
  FAILS(ep4j_get_placement(group, NULL, NULL), BAD_ARGUMENT, "NULL for placement");
  FAILS(ep4j_set_placement(group, NULL, NULL), BAD_ARGUMENT, "NULL for placement");
  FAILS(ep4j_move_experts(group, NULL, 0, NULL, NULL), BAD_ARGUMENT, "NULL for weights");
  FAILS(ep4j_all_gather(group, NULL, NULL, NULL, NULL), BAD_ARGUMENT, "NULL for input");
  FAILS(ep4j_reduce_scatter(group, &step.dispatch.tokens, NULL, NULL, NULL), BAD_ARGUMENT, "NULL for output");
  FAILS(ep4j_all_to_all(group, NULL, NULL, NULL, NULL), BAD_ARGUMENT, "NULL for input");
  FAILS(ep4j_get_window(group, NULL), BAD_ARGUMENT, "NULL for window");
  FAILS(ep4j_get_channels(group, NULL), BAD_ARGUMENT, "NULL for channels");
  FAILS(ep4j_open(NULL, NULL, &group), BAD_ARGUMENT, "NULL for spec");
  CHECK(group == NULL);
}

const Case struct_cases[] = {CASE(an_earlier_releases_structs_are_shorter),
                             CASE(a_later_releases_structs_are_longer),
                             CASE(sizes_that_no_release_has),
                             CASE(null_pointers_on_one_rank_reject_the_call_on_all),
                             CASE(null_pointers),
                             {NULL, NULL}};
