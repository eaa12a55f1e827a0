/* Owned batches, and combines from their handles. */
#include <stdlib.h>

#include "step.h"

typedef struct Owned {
  float rows[STEP_ROWS][HIDDEN], outputs[STEP_ROWS][HIDDEN], weights[STEP_ROWS], scales[STEP_ROWS];
  int32_t ids[STEP_ROWS], ranks[STEP_ROWS], tokens[STEP_ROWS], counts[SLOTS], ends[SLOTS], row_count;
  ep4j_buffers buffers;
  ep4j_handle* handle;
} Owned;

static Owned* allocate(int64_t rows, int64_t handle_bytes) {
  Owned* owned = calloc(1, sizeof(Owned));
  CHECK(rows <= STEP_ROWS);
  owned->buffers =
      (ep4j_buffers){.struct_size = sizeof(ep4j_buffers),
                     .rows = floats(owned->rows, rows, HIDDEN),
                     .expert_ids = integers(owned->ids, rows),
                     .weights = ep4j_vector(owned->weights, EP4J_FP32, EP4J_CPU, rows),
                     .source_ranks = integers(owned->ranks, rows),
                     .source_tokens = integers(owned->tokens, rows),
                     .expert_counts = integers(owned->counts, SLOTS),
                     .expert_ends = integers(owned->ends, SLOTS),
                     .row_count = integers(&owned->row_count, 1),
                     .handle_memory = ep4j_vector(malloc(handle_bytes), EP4J_UINT8, EP4J_CPU, handle_bytes),
                     .global_ids = 1};
  return owned;
}

static Owned* allocate_fixed(Rank* self, int64_t rows) {
  SIZED(ep4j_info, info);
  OK(ep4j_get_info(self->group, NULL, &info));
  return allocate(rows, info.handle_bytes);
}

static void release(Rank* self, Owned* owned) {
  OK(ep4j_free_handle(self->group, owned->handle));
  free(owned->buffers.handle_memory.data);
  free(owned);
}

static Owned* dispatch_counted(Rank* self, const Step* step) {
  SIZED(ep4j_counts, counts);
  OK(ep4j_begin_dispatch(self->group, &step->dispatch, &counts));
  Owned* owned = allocate(counts.rows, counts.handle_bytes);
  OK(ep4j_receive_into(self->group, step->dispatch.lane, NULL, &owned->buffers, &owned->handle));
  CHECK(owned->row_count == counts.rows && memcmp(owned->counts, counts.expert_counts, sizeof(owned->counts)) == 0);
  return owned;
}

/* Runs the experts, and points the step's combine at their outputs. */
static void prepare_combine(Rank* self, Step* step, Owned* owned) {
  const ep4j_buffers* buffers = &owned->buffers;
  step->combine.outputs = floats(owned->outputs, buffers->rows.shape[0], HIDDEN);
  step->combine.handle = owned->handle;
  run_experts(self->group, NULL, buffers->rows, buffers->expert_counts, buffers->expert_ends, step->combine.outputs);
}

static void a_counted_batch_may_exceed_the_spec(Rank* self) {
  Step step;
  make_step(&step, self->rank, STEP_TOKENS);
  step.dispatch.lane = 1;
  Owned* owned = dispatch_counted(self, &step);
  CHECK(owned->row_count > RANKS * MAX_TOKENS);
  for (int row = 0; row < owned->row_count; row++) {
    CHECK(owned->rows[row][3] == token_value(owned->ranks[row], owned->tokens[row], 3));
    CHECK(owned->ids[row] == self->rank * EXPERTS / RANKS + (row >= owned->ends[0]));
    CHECK(owned->weights[row] == 0.75f || owned->weights[row] == 0.25f);
  }
  prepare_combine(self, &step, owned);
  for (step.combine.lane = 0; step.combine.lane < 2; step.combine.lane++) {
    OK(ep4j_combine(self->group, &step.combine));
    CHECK(take_result(&step));
  }
  release(self, owned);
}

static void a_fixed_batch_and_its_replay(Rank* self) {
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  Owned* owned = allocate_fixed(self, 20);
  OK(ep4j_dispatch_into(self->group, &step.dispatch, &owned->buffers, &owned->handle));
  prepare_combine(self, &step, owned);
  float gradients[MAX_TOKENS][TOP_K];
  step.combine.weight_gradients = floats(gradients, token_count(&step), TOP_K);
  FAILS(ep4j_combine(self->group, &step.combine), BAD_ARGUMENT, "one of weight_gradients and row_weight_gradients");
  step.combine.row_weight_gradients = owned->buffers.weights;
  OK(ep4j_combine(self->group, &step.combine));
  CHECK(take_result(&step) && gradients[0][0] == 0.75f && gradients[0][1] == 0.25f);

  SIZED(ep4j_dispatch_args, replay);
  SIZED(ep4j_buffers, buffers);
  SIZED(ep4j_counts, counts);
  replay.tokens = step.dispatch.tokens;
  replay.layout = EP4J_LAYOUT_EXPERT;
  replay.replay = owned->handle;
  buffers.rows = floats(owned->outputs, 20, HIDDEN);
  OK(ep4j_dispatch_into(self->group, &replay, &buffers, NULL));
  CHECK(owned->row_count > 0 && memcmp(owned->rows, owned->outputs, owned->row_count * sizeof(*owned->rows)) == 0);
  FAILS(ep4j_dispatch(self->group, &replay), INVALID_HANDLE, "dispatch_into");
  FAILS(ep4j_begin_dispatch(self->group, &replay, &counts), BAD_ARGUMENT, "use ep4j_dispatch_into");
  release(self, owned);
}

static void a_cast_batch_fills_its_scales(Rank* self) {
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  step.dispatch.cast = EP4J_CAST_FP8;
  Owned* owned = allocate_fixed(self, 20);
  owned->buffers.rows.type = EP4J_FP8_E4M3;
  FAILS(ep4j_dispatch_into(self->group, &step.dispatch, &owned->buffers, &owned->handle), BAD_ARGUMENT, "scales");
  owned->buffers.scales = floats(owned->scales, 20, 1);
  OK(ep4j_dispatch_into(self->group, &step.dispatch, &owned->buffers, &owned->handle));
  CHECK(owned->scales[0] == token_value(owned->ranks[0], owned->tokens[0], 6) / 448);
  release(self, owned);
}

static void small_buffers_are_over_capacity(Rank* self) {
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  Owned* owned = allocate_fixed(self, self->rank == 1 ? 2 : 20);
  FAILS(ep4j_dispatch_into(self->group, &step.dispatch, &owned->buffers, &owned->handle), OVER_CAPACITY, "rank 1");
  CHECK(owned->handle == NULL && error_detail("capacity") == 2 && error_detail("rows") > 2);
  release(self, owned);
}

static void a_rank_that_cannot_allocate_tells_the_others(Rank* self) {
  Step step;
  SIZED(ep4j_counts, counts);
  make_step(&step, self->rank, STEP_TOKENS);
  OK(ep4j_begin_dispatch(self->group, &step.dispatch, &counts));
  FAILS(ep4j_dispatch(self->group, &step.dispatch), ILLEGAL_STATE, "not received");
  Owned* owned = allocate(counts.rows, counts.handle_bytes);
  if (self->rank == 2) owned->buffers.rows.dimensions = 0;
  FAILS(ep4j_receive_into(self->group, 0, NULL, &owned->buffers, &owned->handle), BAD_ARGUMENT, "out of memory");
  CHECK(owned->handle == NULL && error_detail("rank") == 2);
  FAILS(ep4j_receive_into(self->group, 0, NULL, &owned->buffers, &owned->handle), ILLEGAL_STATE, "no counted batch");
  release(self, owned);
  release(self, dispatch_counted(self, &step));
}

static void misused_handles(Rank* self) {
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  Owned* first = dispatch_counted(self, &step);
  Owned* second = dispatch_counted(self, &step);
  prepare_combine(self, &step, self->rank == 0 ? first : second);
  FAILS(ep4j_combine(self->group, &step.combine), HANDLES_DIFFER, "handle");

  prepare_combine(self, &step, first);
  step.combine.outputs.shape[0] -= self->rank == 1;
  FAILS(ep4j_combine(self->group, &step.combine), TOO_FEW_OUTPUTS, "rank 1");
  CHECK(error_detail("neededRows") == error_detail("rows") + 1);

  prepare_combine(self, &step, first);
  if (self->rank == 2) step.combine.handle = (ep4j_handle*)&step;
  FAILS(ep4j_combine(self->group, &step.combine), INVALID_HANDLE, "rank 2");

  prepare_combine(self, &step, first);
  step.combine.send_only = self->rank == 1;
  FAILS(ep4j_combine(self->group, &step.combine), BAD_ARGUMENT, "send_only with a handle");
  step.combine.send_only = 0;
  OK(ep4j_combine(self->group, &step.combine));
  CHECK(take_result(&step));
  release(self, first);
  release(self, second);
}

const Case owned_cases[] = {CASE(a_counted_batch_may_exceed_the_spec),
                            CASE(a_fixed_batch_and_its_replay),
                            CASE(a_cast_batch_fills_its_scales),
                            CASE(small_buffers_are_over_capacity),
                            CASE(a_rank_that_cannot_allocate_tells_the_others),
                            CASE(misused_handles),
                            {NULL, NULL}};
