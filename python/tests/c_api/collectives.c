/* Collectives and channels. */
#include "step.h"

static void all_reduce(Rank* self) {
  int32_t mine[] = {self->rank + 1, -self->rank}, all[2];
  const ep4j_tensor input = integers(mine, 2), output = integers(all, 2);
  OK(ep4j_all_reduce(self->group, &input, &output, EP4J_SUM, NULL));
  CHECK(all[0] == 6 && all[1] == -3);
  OK(ep4j_all_reduce(self->group, &input, &output, EP4J_MIN, NULL));
  CHECK(all[0] == 1 && all[1] == -2);
  OK(ep4j_all_reduce(self->group, &input, &output, EP4J_MAX, NULL));
  CHECK(all[0] == 3 && all[1] == 0);
  FAILS(ep4j_all_reduce(self->group, &input, &output, self->rank == 1 ? 9 : 0, NULL), BAD_ARGUMENT, "unknown value 9");
  FAILS(ep4j_all_reduce(self->group, self->rank == 2 ? NULL : &input, &output, 0, NULL), BAD_ARGUMENT,
        "NULL for input");
  OK(ep4j_barrier(self->group, NULL));
}

static void all_gather_and_reduce_scatter(Rank* self) {
  const int64_t counts[RANKS] = {2, 0, 1};
  int32_t mine[] = {10 * self->rank, 10 * self->rank + 1}, all[2 * RANKS];
  ep4j_tensor part = integers(mine, 2), whole = integers(all, 2 * RANKS);
  OK(ep4j_all_gather(self->group, &part, &whole, NULL, NULL));
  CHECK(memcmp(all, (int32_t[]){0, 1, 10, 11, 20, 21}, sizeof(all)) == 0);
  OK(ep4j_reduce_scatter(self->group, &whole, &part, NULL, NULL));
  CHECK(mine[0] == 30 * self->rank && mine[1] == 30 * self->rank + 3);

  part.shape[0] = counts[self->rank];
  whole.shape[0] = 3;
  OK(ep4j_all_gather(self->group, &part, &whole, counts, NULL));
  CHECK(all[0] == 0 && all[1] == 3 && all[2] == 60);
  OK(ep4j_reduce_scatter(self->group, &whole, &part, counts, NULL));
  CHECK(self->rank == 0 ? mine[1] == 9 : mine[0] == (self->rank == 1 ? 30 : 180));
}

static void all_to_all(Rank* self) {
  int32_t sent[] = {10 * self->rank, 10 * self->rank + 1, 10 * self->rank + 2}, received[RANKS];
  ep4j_tensor input = integers(sent, RANKS), output = integers(received, RANKS);
  OK(ep4j_all_to_all(self->group, &input, &output, NULL, NULL));
  for (int peer = 0; peer < RANKS; peer++) CHECK(received[peer] == 10 * peer + self->rank);

  /* Each rank sends two values to the next rank, and none to the others. */
  const int64_t counts[RANKS][RANKS] = {{0, 2, 0}, {0, 0, 2}, {2, 0, 0}};
  const int previous = (self->rank + RANKS - 1) % RANKS;
  input.shape[0] = output.shape[0] = 2;
  OK(ep4j_all_to_all(self->group, &input, &output, counts[0], NULL));
  CHECK(received[0] == 10 * previous && received[1] == 10 * previous + 1);
}

static void channels(Rank* self) {
  const int next = (self->rank + 1) % RANKS, previous = (self->rank + RANKS - 1) % RANKS;
  ep4j_tensor window;
  OK(ep4j_get_window(self->group, &window));
  CHECK(window.type == EP4J_UINT8 && window.dimensions == 1 && window.shape[0] == WINDOW_BYTES);
  char* bytes = window.data;
  memset(bytes + 7, 'a' + self->rank, 100);
  OK(ep4j_put(self->group, next, 1000, 7, 100, NULL));
  OK(ep4j_flush(self->group, next, NULL));
  memset(bytes + 7, 0, 100);
  OK(ep4j_signal(self->group, next, NULL));
  OK(ep4j_wait(self->group, previous, NULL));
  CHECK(bytes[999] == 0 && bytes[1000] == 'a' + previous && bytes[1099] == 'a' + previous && bytes[1100] == 0);
  FAILS(ep4j_put(self->group, next, WINDOW_BYTES - 1, 0, 2, NULL), BAD_ARGUMENT, "raise the spec's channel_bytes");
  FAILS(ep4j_signal(self->group, RANKS, NULL), BAD_ARGUMENT, "no channel to rank 3");

  /* On the CPU, the host can read the members that ep4j_device.cuh declares: rank, ranks, window and its size. */
  ep4j_channels* for_kernels;
  OK(ep4j_get_channels(self->group, &for_kernels));
  const int64_t members[] = {self->rank, RANKS, (intptr_t)bytes, WINDOW_BYTES};
  CHECK(memcmp(for_kernels, members, sizeof(members)) == 0);
}

const Case collective_cases[] = {
    CASE(all_reduce), CASE(all_gather_and_reduce_scatter), CASE(all_to_all), CASE(channels), {NULL, NULL}};
