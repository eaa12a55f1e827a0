/* Ranks that are processes. One dies, and the others shrink their group and take over its experts. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "step.h"

enum { VICTIM = 1 };

static void check_that_a_child_cannot_call(ep4j_group* group) {
  const pid_t child = fork();
  if (child == 0) {
    FAILS(ep4j_check(group), FORKED, "forked");
    _exit(0);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void go_on_without_the_victim(ep4j_group* old, int rank, Step* step) {
  int64_t load[EXPERTS];
  OK(ep4j_get_load(old, NULL, load, EXPERTS));
  SIZED(ep4j_shrunk, shrunk);
  OK(ep4j_shrink(old, &shrunk));
  CHECK(shrunk.new_ranks[0] == 0 && shrunk.new_ranks[VICTIM] == -1 && shrunk.new_ranks[2] == 1);
  CHECK(shrunk.lost_expert_count == 2 && shrunk.lost_experts[0] == 2 && shrunk.lost_experts[1] == 3);
  OK(ep4j_free(old));

  ep4j_group* group = shrunk.group;
  SIZED(ep4j_info, info);
  OK(ep4j_get_info(group, NULL, &info));
  CHECK(info.rank == rank / 2 && info.ranks == 2 && info.generation == 1);
  FAILS(ep4j_dispatch(group, &step->dispatch), BAD_EXPERT_ID, "expert");
  SIZED(ep4j_placement, placement);
  SIZED(ep4j_moves, moves);
  OK(ep4j_rebalance(group, NULL, load, EXPERTS, 0.05, &placement, &moves));
  CHECK(moves.missing_expert_count == 2 && moves.missing_experts[0] == 2 && moves.missing_experts[1] == 3);
  OK(ep4j_set_placement(group, NULL, &placement));
  CHECK(run_step(group, step));
  OK(ep4j_free(group));
  printf("rank %d went on\n", rank);
}

static void run_rank(int rank, const char* coordinator, int gate) {
  char own[16], address[64];
  snprintf(own, sizeof(own), "rank=%d", rank);
  snprintf(address, sizeof(address), "coordinator=%s", coordinator);
  const char* const settings[] = {"device=cpu", "ranks=3", "timeout=20s", own, address, NULL};
  const ep4j_options options = {.struct_size = sizeof(options), .config = settings};
  ep4j_group* group;
  OK(ep4j_open(&full_spec, &options, &group));
  check_that_a_child_cannot_call(group);
  Step step;
  make_step(&step, rank, MAX_TOKENS);
  CHECK(run_step(group, &step));

  /* The victim dies once the survivors have finished their step, and have each written a byte to it. */
  char byte = 0;
  if (rank == VICTIM) {
    CHECK(read(gate, &byte, 1) == 1 && read(gate, &byte, 1) == 1);
    _exit(0);
  }
  CHECK(write(gate, &byte, 1) == 1);
  FAILS(ep4j_dispatch(group, &step.dispatch), GROUP_FAILED, "rank 1");
  CHECK(is_fault("DIED", VICTIM));
  go_on_without_the_victim(group, rank, &step);
}

void run_death(const char* coordinator) {
  int gate[2];
  CHECK(pipe(gate) == 0);
  for (int rank = 0; rank < RANKS; rank++) {
    if (fork() == 0) {
      close(gate[rank == VICTIM]);
      run_rank(rank, coordinator, gate[rank != VICTIM]);
      exit(0);
    }
  }
  close(gate[1]);
  for (int rank = 0, status; rank < RANKS; rank++) CHECK(wait(&status) > 0 && status == 0);
}
