/* One MoE layer on CPU ranks: dispatch, run the experts, combine, and check the result.
 *
 *   cc dispatch.c $(pkg-config --cflags --libs ep4j) -o dispatch
 *   ./dispatch
 *   mpirun -n 4 ./dispatch */
#include <ep4j.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXPERTS = 8, TOP_K = 2, HIDDEN = 64, TOKENS = 16 };

static float tokens[TOKENS][HIDDEN];
static int32_t ids[TOKENS][TOP_K];
static float weights[TOKENS][TOP_K];
static float result[TOKENS][HIDDEN];

static void check(ep4j_status status) {
  if (status != EP4J_OK) {
    fprintf(stderr, "%s\n", ep4j_error_message());
    exit(1);
  }
}

/* Expert e multiplies a row by e + 1. */
static float run_expert(int expert, float value) { return value * (float)(expert + 1); }

static void make_inputs(int rank) {
  for (int t = 0; t < TOKENS; t++) {
    for (int h = 0; h < HIDDEN; h++) tokens[t][h] = (float)(rank + t - h);
    for (int k = 0; k < TOP_K; k++) {
      ids[t][k] = (rank + t + 3 * k) % EXPERTS;
      weights[t][k] = k == 0 ? 0.75f : 0.25f;
    }
  }
}

/* In layout EXPERT, each local expert's rows are together, and end at its entry of expert_ends. */
static void run_experts(const ep4j_batch* batch, const ep4j_info* info) {
  const int32_t* counts = batch->expert_counts.data;
  const int32_t* ends = batch->expert_ends.data;
  for (int local = 0; local < info->local_experts; local++) {
    for (int row = ends[local] - counts[local]; row < ends[local]; row++) {
      const float* input = (const float*)batch->rows.data + row * batch->rows.strides[0];
      float* output = (float*)batch->outputs.data + row * batch->outputs.strides[0];
      for (int h = 0; h < HIDDEN; h++) output[h] = run_expert(info->first_expert + local, input[h]);
    }
  }
}

/* The inputs are small multiples of a quarter, so every sum is exact. */
static int count_wrong_values(void) {
  int wrong = 0;
  for (int t = 0; t < TOKENS; t++) {
    for (int h = 0; h < HIDDEN; h++) {
      float expected = 0;
      for (int k = 0; k < TOP_K; k++) expected += weights[t][k] * run_expert(ids[t][k], tokens[t][h]);
      wrong += result[t][h] != expected;
    }
  }
  return wrong;
}

int main(void) {
  const ep4j_spec spec = {.struct_size = sizeof(spec),
                          .experts = EXPERTS,
                          .top_k = TOP_K,
                          .hidden = HIDDEN,
                          .max_tokens = TOKENS,
                          .row_types = 1 << EP4J_FP32};
  const char* const config[] = {"device=cpu", NULL};
  const ep4j_options options = {.struct_size = sizeof(options), .config = config};
  ep4j_group* group;
  check(ep4j_open(&spec, &options, &group));
  ep4j_info info = {.struct_size = sizeof(info)};
  check(ep4j_get_info(group, NULL, &info));
  make_inputs(info.rank);

  const ep4j_dispatch_args dispatch = {.struct_size = sizeof(dispatch),
                                       .tokens = ep4j_matrix(tokens, EP4J_FP32, EP4J_CPU, TOKENS, HIDDEN),
                                       .ids = ep4j_matrix(ids, EP4J_INT32, EP4J_CPU, TOKENS, TOP_K),
                                       .weights = ep4j_matrix(weights, EP4J_FP32, EP4J_CPU, TOKENS, TOP_K),
                                       .layout = EP4J_LAYOUT_EXPERT};
  const ep4j_combine_args combine = {.struct_size = sizeof(combine),
                                     .result = ep4j_matrix(result, EP4J_FP32, EP4J_CPU, TOKENS, HIDDEN)};

  /* Every batch of these options arrives at the same addresses, so a program asks for them once. */
  ep4j_batch batch = {.struct_size = sizeof(batch)};
  check(ep4j_get_batch(group, &dispatch, &batch));

  check(ep4j_dispatch(group, &dispatch));
  run_experts(&batch, &info);
  check(ep4j_combine(group, &combine));
  check(ep4j_free(group));

  const int wrong = count_wrong_values();
  printf("rank %d of %d: %d of %d values are wrong\n", info.rank, info.ranks, wrong, TOKENS * HIDDEN);
  return wrong != 0;
}
