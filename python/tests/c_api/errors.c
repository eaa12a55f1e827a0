/* Calls that one rank's bad argument rejects on every rank, and that leave the group usable. */
#include <math.h>

#include "step.h"

/* Rank 1 makes a change to a good dispatch. */
#define REJECTED(change, code, text)                               \
  do {                                                             \
    make_step(&step, self->rank, MAX_TOKENS);                      \
    if (self->rank == 1) change;                                   \
    FAILS(ep4j_dispatch(self->group, &step.dispatch), code, text); \
    CHECK(error_detail("rank") == 1);                              \
  } while (0)

static void codes_and_details(Rank* self) {
  Step step;
  REJECTED(make_step(&step, 0, MAX_TOKENS + 1), TOO_MANY_TOKENS, "max_tokens");
  CHECK(error_detail("tokens") == MAX_TOKENS + 1 && error_detail("maxTokens") == MAX_TOKENS);
  CHECK(ep4j_error_detail(0, NULL) != NULL && ep4j_error_detail(3, NULL) == NULL);
  CHECK(ep4j_error_detail(-1, NULL) == NULL);
  REJECTED(step.ids[2][1] = EXPERTS, BAD_EXPERT_ID, "rank 1");
  CHECK(error_detail("token") == 2 && error_detail("position") == 1 && error_detail("id") == EXPERTS);
  REJECTED(step.dispatch.layout = EP4J_LAYOUT_TOKEN, OPTIONS_DIFFER, "rank 1");

  /* A call that succeeds leaves the last error as it was. */
  make_step(&step, self->rank, MAX_TOKENS);
  CHECK(run_step(self->group, &step) && error_detail("rank") == 1);
  SIZED(ep4j_fault, fault);
  ep4j_get_fault(&fault);
  CHECK(strcmp(fault.kind, "") == 0 && fault.culprit_count == 0);
  ep4j_get_fault(NULL);
  OK(ep4j_poll(self->group));
}

static void arguments_that_java_cannot_express(Rank* self) {
  Step step;
  REJECTED(step.dispatch.tokens.dimensions = 0, BAD_ARGUMENT, "no tensor for tokens");
  REJECTED(step.dispatch.tokens.dimensions = 4, BAD_ARGUMENT, "tokens with 4 dimensions");
  REJECTED(step.dispatch.tokens.type = 0, BAD_ARGUMENT, "unknown value 0 for the type of tokens");
  REJECTED(step.dispatch.tokens.device = -2, BAD_ARGUMENT, "tokens on device -2");
  REJECTED(step.dispatch.tokens.device = 0, BAD_ARGUMENT, "cuda");
  REJECTED(step.dispatch.tokens.data = NULL, BAD_ARGUMENT, "which is null");
  REJECTED(step.dispatch.tokens.shape[0] = -1, BAD_ARGUMENT, "negative");
  REJECTED(step.dispatch.tokens.strides[0] = INT64_MAX, BAD_ARGUMENT, "no memory can hold");
  REJECTED(step.dispatch.weights.type = 99, BAD_ARGUMENT, "the type of weights");
  REJECTED((step.dispatch.scales = step.dispatch.tokens, step.dispatch.scales.type = 99), BAD_ARGUMENT, "of scales");
  REJECTED(step.dispatch.ids.dimensions = 0, BAD_ARGUMENT, "neither ids nor a handle");
  REJECTED(step.dispatch.keep_in = (ep4j_handle*)&step, INVALID_HANDLE, "has been freed");
  REJECTED(step.dispatch.layout = 3, BAD_ARGUMENT, "unknown value 3 for layout");
  REJECTED(step.dispatch.protocol = -1, BAD_ARGUMENT, "unknown value -1 for protocol");
  REJECTED(step.dispatch.cast = INT32_MIN, BAD_ARGUMENT, "for cast");
  REJECTED(step.dispatch.scale_format = INT32_MAX, BAD_ARGUMENT, "for scale_format");
  REJECTED(step.dispatch.expert_alignment = -1, BAD_ARGUMENT, "-1 for expert_alignment");
  REJECTED(step.dispatch.expert_alignment = 8, BAD_ARGUMENT, "max_expert_alignment");
  REJECTED(step.dispatch.sms = -1, BAD_ARGUMENT, "-1 for sms");
  make_step(&step, self->rank, MAX_TOKENS);
  CHECK(run_step(self->group, &step));
}

static void a_caller_rejects_a_call(Rank* self) {
  Step step;
  REJECTED((step.dispatch.reject = "x is too old", step.dispatch.tokens.dimensions = 0), BAD_ARGUMENT, "x is too old");
  char long_text[5000] = "caf\xc3\xa9";
  memset(long_text + 5, '!', sizeof(long_text) - 6);
  REJECTED(step.dispatch.reject = long_text, BAD_ARGUMENT, "caf?!!!");

  SIZED(ep4j_counts, counts);
  FAILS(ep4j_begin_dispatch(self->group, &step.dispatch, &counts), BAD_ARGUMENT, "caf?!!!");

  make_step(&step, self->rank, MAX_TOKENS);
  OK(ep4j_dispatch(self->group, &step.dispatch));
  if (self->rank == 2) step.combine.reject = "the experts failed";
  FAILS(ep4j_combine(self->group, &step.combine), BAD_ARGUMENT, "rank 2: the experts failed");
  CHECK(isnan(step.result[0][0]));
  step.combine.reject = NULL;
  CHECK(run_step(self->group, &step));
}

/* The rank with the bad argument gets the error from its send half, and the others get it from their receive. */
static void split_calls_are_rejected_too(Rank* self) {
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  step.dispatch.protocol = EP4J_PROTOCOL_LOW_LATENCY;
  ep4j_dispatch_args dispatch = step.dispatch;
  dispatch.send_only = 1;
  if (self->rank == 1) {
    dispatch.reject = "not now";
    FAILS(ep4j_dispatch(self->group, &dispatch), BAD_ARGUMENT, "not now");
  } else {
    OK(ep4j_dispatch(self->group, &dispatch));
    FAILS(ep4j_receive(self->group, 0, NULL), BAD_ARGUMENT, "not now");
  }

  OK(ep4j_dispatch(self->group, &step.dispatch));
  ep4j_combine_args combine = step.combine;
  combine.send_only = 1;
  if (self->rank == 1) {
    combine.result.dimensions = 0;
    FAILS(ep4j_combine(self->group, &combine), BAD_ARGUMENT, "no tensor for result");
  } else {
    OK(ep4j_combine(self->group, &combine));
    FAILS(ep4j_receive(self->group, 0, NULL), BAD_ARGUMENT, "no tensor for result");
  }
  CHECK(run_step(self->group, &step));
}

/* No other rank hears of these, so only one rank makes them. */
static void calls_that_reach_no_lane(Rank* self) {
  if (self->rank != 0) return;
  Step step;
  make_step(&step, self->rank, MAX_TOKENS);
  FAILS(ep4j_dispatch(NULL, &step.dispatch), BAD_ARGUMENT, "NULL for the group");
  FAILS(ep4j_dispatch((ep4j_group*)&step, &step.dispatch), ILLEGAL_STATE, "that ep4j did not open");
  step.dispatch.lane = 2;
  FAILS(ep4j_dispatch(self->group, &step.dispatch), BAD_ARGUMENT, "there is no lane 2");
  FAILS(ep4j_close_batch(self->group, -1), BAD_ARGUMENT, "there is no lane -1");
  FAILS(ep4j_set_timeout(self->group, NAN), BAD_CONFIG, "timeout");
  FAILS(ep4j_set_timeout(self->group, INFINITY), BAD_CONFIG, "timeout");
}

const Case error_cases[] = {CASE(codes_and_details),        CASE(arguments_that_java_cannot_express),
                            CASE(a_caller_rejects_a_call),  CASE(split_calls_are_rejected_too),
                            CASE(calls_that_reach_no_lane), {NULL, NULL}};
