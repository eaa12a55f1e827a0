#include "step.h"

ep4j_tensor floats(void* data, int64_t rows, int64_t columns) {
  return ep4j_matrix(data, EP4J_FP32, EP4J_CPU, rows, columns);
}

ep4j_tensor integers(int32_t* data, int64_t size) { return ep4j_vector(data, EP4J_INT32, EP4J_CPU, size); }

float* row_of(ep4j_tensor matrix, int64_t row) { return (float*)matrix.data + row * matrix.strides[0]; }

float token_value(int rank, int token, int element) { return (float)(1000 * rank + 10 * token + element % 7 + 1); }

int token_count(const Step* step) { return (int)step->dispatch.tokens.shape[0]; }

void make_step(Step* step, int rank, int most_tokens) {
  const int tokens = most_tokens - 3 * rank;
  memset(step, 0, sizeof(*step));
  for (int t = 0; t < STEP_TOKENS; t++) {
    for (int h = 0; h < HIDDEN; h++) step->tokens[t][h] = token_value(rank, t, h);
    step->ids[t][0] = (rank + t) % EXPERTS;
    step->ids[t][1] = t % 4 == 3 ? -1 : (rank + t + 1 + t % 3) % EXPERTS;
    step->weights[t][0] = 0.75f;
    step->weights[t][1] = 0.25f;
  }
  step->dispatch.struct_size = sizeof(step->dispatch);
  step->dispatch.tokens = floats(step->tokens, tokens, HIDDEN);
  step->dispatch.ids = ep4j_matrix(step->ids, EP4J_INT32, EP4J_CPU, tokens, TOP_K);
  step->dispatch.weights = floats(step->weights, tokens, TOP_K);
  step->dispatch.layout = EP4J_LAYOUT_EXPERT;
  step->combine.struct_size = sizeof(step->combine);
  step->combine.result = floats(step->result, tokens, HIDDEN);
}

const int32_t* own_experts(ep4j_group* group, ep4j_layer* layer) {
  SIZED(ep4j_info, info);
  SIZED(ep4j_placement, placement);
  OK(ep4j_get_info(group, layer, &info));
  OK(ep4j_get_placement(group, layer, &placement));
  return placement.experts + info.rank * placement.slots;
}

ep4j_batch batch_of(ep4j_group* group, const Step* step) {
  SIZED(ep4j_batch, batch);
  OK(ep4j_get_batch(group, &step->dispatch, &batch));
  return batch;
}

void run_experts(ep4j_group* group, ep4j_layer* layer, ep4j_tensor rows, ep4j_tensor counts, ep4j_tensor ends,
                 ep4j_tensor outputs) {
  const int32_t* experts = own_experts(group, layer);
  for (int slot = 0; slot < counts.shape[0]; slot++) {
    const int32_t end = ((int32_t*)ends.data)[slot];
    for (int row = end - ((int32_t*)counts.data)[slot]; row < end; row++) {
      for (int h = 0; h < rows.shape[1]; h++) row_of(outputs, row)[h] = row_of(rows, row)[h] * (experts[slot] + 1);
    }
  }
}

void run_batch(ep4j_group* group, const Step* step) {
  const ep4j_batch batch = batch_of(group, step);
  run_experts(group, step->dispatch.layer, batch.rows, batch.expert_counts, batch.expert_ends, batch.outputs);
}

int take_result(Step* step) {
  const ep4j_tensor result = step->combine.result;
  int wrong = 0;
  for (int t = 0; t < result.shape[0]; t++) {
    float factor = 0;
    for (int k = 0; k < TOP_K; k++) factor += step->weights[t][k] * (step->ids[t][k] + 1);
    for (int h = 0; h < result.shape[1]; h++) wrong += row_of(result, t)[h] != factor * step->tokens[t][h];
  }
  memset(step->result, 0, sizeof(step->result));
  return wrong == 0;
}

int run_step(ep4j_group* group, Step* step) {
  OK(ep4j_dispatch(group, &step->dispatch));
  run_batch(group, step);
  OK(ep4j_combine(group, &step->combine));
  return take_result(step);
}
