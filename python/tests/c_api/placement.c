/* Layers, load, placement and moves. */
#include "step.h"

static void a_layer_has_its_own_shape_and_load(Rank* self) {
  enum { LAYER_EXPERTS = 4, LAYER_HIDDEN = 50 };
  ep4j_layer* layer;
  FAILS(ep4j_new_layer(self->group, EXPERTS + 1, TOP_K, HIDDEN, &layer), BAD_ARGUMENT, "experts");
  CHECK(layer == NULL);
  OK(ep4j_new_layer(self->group, LAYER_EXPERTS, TOP_K, LAYER_HIDDEN, &layer));
  SIZED(ep4j_info, info);
  OK(ep4j_get_info(self->group, layer, &info));
  CHECK(info.first_expert == (self->rank == 0 ? 0 : self->rank + 1));

  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  for (int t = 0; t < MAX_TOKENS; t++) step.ids[t][0] = 0, step.ids[t][1] = 3;
  step.dispatch.layer = layer;
  step.dispatch.tokens.shape[1] = LAYER_HIDDEN;
  step.combine.result = floats(step.result, token_count(&step), LAYER_HIDDEN);
  int64_t before[EXPERTS], after[EXPERTS], load[LAYER_EXPERTS];
  OK(ep4j_get_load(self->group, NULL, before, EXPERTS));
  CHECK(run_step(self->group, &step));
  OK(ep4j_get_load(self->group, NULL, after, EXPERTS));
  OK(ep4j_get_load(self->group, layer, load, LAYER_EXPERTS));
  CHECK(before[0] > 0 && memcmp(before, after, sizeof(after)) == 0);
  CHECK(load[0] == 8 + 5 + 2 && load[1] == 0 && load[2] == 0 && load[3] == load[0]);
  FAILS(ep4j_get_load(self->group, NULL, load, LAYER_EXPERTS), BAD_ARGUMENT, "an array of 6 elements");
  FAILS(ep4j_get_load(self->group, NULL, NULL, EXPERTS), BAD_ARGUMENT, "NULL");

  if (self->rank == 1) step.dispatch.layer = (ep4j_layer*)&step;
  FAILS(ep4j_dispatch(self->group, &step.dispatch), BAD_ARGUMENT, "a layer of another rank or group");
}

static void rebalancing_moves_weights_to_their_slots(Rank* self) {
  ep4j_layer* layer;
  OK(ep4j_new_layer(self->group, EXPERTS, TOP_K, HIDDEN, &layer));
  float weights[SLOTS][4] = {{0}};
  const int32_t* experts = own_experts(self->group, layer);
  CHECK(experts[0] == 2 * self->rank && experts[1] == 2 * self->rank + 1 && experts[2] == -1);
  for (int slot = 0; slot < SLOTS; slot++) weights[slot][3] = experts[slot];

  const int64_t load[EXPERTS] = {900, 10, 10, 10, 10, 10};
  SIZED(ep4j_placement, placement);
  SIZED(ep4j_moves, moves);
  OK(ep4j_rebalance(self->group, layer, load, EXPERTS, 10, &placement, &moves));
  CHECK(moves.transfer_count == 0);
  OK(ep4j_rebalance(self->group, layer, load, EXPERTS, 0.05, &placement, &moves));
  CHECK(placement.ranks == RANKS && placement.slots == SLOTS && moves.missing_expert_count == 0);
  CHECK(moves.transfer_count >= 2);
  for (int i = 0; i < moves.transfer_count; i++) {
    const ep4j_transfer move = moves.transfers[i];
    CHECK(placement.experts[move.to_rank * SLOTS + move.to_slot] == move.expert);
    CHECK(2 * move.from_rank + move.from_slot == move.expert);
  }
  const ep4j_tensor tensor = floats(weights, SLOTS, 4);
  OK(ep4j_move_experts(self->group, moves.transfers, moves.transfer_count, &tensor, NULL));
  OK(ep4j_set_placement(self->group, layer, &placement));

  experts = own_experts(self->group, layer);
  CHECK(experts[0] == 0 || experts[1] == 0 || experts[2] == 0);
  for (int slot = 0; slot < SLOTS; slot++) CHECK(experts[slot] == -1 || weights[slot][3] == experts[slot]);
  CHECK(own_experts(self->group, NULL)[2] == -1);
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  step.dispatch.layer = layer;
  CHECK(run_step(self->group, &step));

  FAILS(ep4j_rebalance(self->group, layer, load, 2, 0.05, &placement, &moves), BAD_CONFIG, "2 loads for 6");
  FAILS(ep4j_rebalance(self->group, layer, NULL, EXPERTS, 0.05, &placement, &moves), BAD_ARGUMENT, "NULL");
  FAILS(ep4j_move_experts(self->group, NULL, self->rank == 1 ? 1 : 0, &tensor, NULL), BAD_ARGUMENT, "NULL");
}

static void a_bad_placement_on_one_rank_changes_nothing(Rank* self) {
  const int32_t reversed[RANKS][SLOTS] = {{5, 4, -1}, {3, -1, -1}, {2, 1, 0}};
  const int32_t contiguous[RANKS][SLOTS] = {{0, 1, -1}, {2, 3, -1}, {4, 5, -1}};
  ep4j_placement placement = {.struct_size = sizeof(placement), .ranks = RANKS, .slots = SLOTS};
  placement.experts = self->rank == 1 ? NULL : reversed[0];
  FAILS(ep4j_set_placement(self->group, NULL, &placement), BAD_ARGUMENT, "rank 1");
  placement.experts = self->rank == 1 ? contiguous[0] : reversed[0];
  FAILS(ep4j_set_placement(self->group, NULL, &placement), BAD_ARGUMENT, "placement");
  CHECK(own_experts(self->group, NULL)[0] == 2 * self->rank);

  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  placement.experts = reversed[0];
  OK(ep4j_set_placement(self->group, NULL, &placement));
  CHECK(memcmp(own_experts(self->group, NULL), reversed[self->rank], sizeof(*reversed)) == 0);
  CHECK(run_step(self->group, &step));
  placement.experts = contiguous[0];
  OK(ep4j_set_placement(self->group, NULL, &placement));
}

const Case placement_cases[] = {CASE(a_layer_has_its_own_shape_and_load),
                                CASE(rebalancing_moves_weights_to_their_slots),
                                CASE(a_bad_placement_on_one_rank_changes_nothing),
                                {NULL, NULL}};
