/* One rank's part of an MoE layer, whose expert e multiplies a row by e + 1. All values and sums are exact in FP32. */
#ifndef STEP_H
#define STEP_H

#include "harness.h"

enum { STEP_TOKENS = 5 * MAX_TOKENS, STEP_ROWS = RANKS * STEP_TOKENS * TOP_K };

/* The arguments point into the step, which must not be copied. */
typedef struct Step {
  float tokens[STEP_TOKENS][HIDDEN];
  int32_t ids[STEP_TOKENS][TOP_K];
  float weights[STEP_TOKENS][TOP_K];
  float result[STEP_TOKENS][HIDDEN];
  ep4j_dispatch_args dispatch;
  ep4j_combine_args combine;
} Step;

/* Makes a step in layout EXPERT. Ranks have different numbers of tokens, and rank 0 has the most. */
void make_step(Step* step, int rank, int most_tokens);
int token_count(const Step* step);
float token_value(int rank, int token, int element);

/* Returns the expert in each of this rank's slots. The array is valid as long as any that ep4j returns. */
const int32_t* own_experts(ep4j_group* group, ep4j_layer* layer);

/* Returns where a borrowed dispatch of the step arrives. */
ep4j_batch batch_of(ep4j_group* group, const Step* step);

/* Runs the experts on rows in layout EXPERT. */
void run_experts(ep4j_group* group, ep4j_layer* layer, ep4j_tensor rows, ep4j_tensor counts, ep4j_tensor ends,
                 ep4j_tensor outputs);

/* Runs the experts on the step's borrowed batch, in layout EXPERT. */
void run_batch(ep4j_group* group, const Step* step);

/* Returns whether the result is right, and then erases it. */
int take_result(Step* step);

/* Dispatches a borrowed batch, runs the experts, combines, and returns take_result. */
int run_step(ep4j_group* group, Step* step);

ep4j_tensor floats(void* data, int64_t rows, int64_t columns);
ep4j_tensor integers(int32_t* data, int64_t size);
float* row_of(ep4j_tensor matrix, int64_t row);

#endif
