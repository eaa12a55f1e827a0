"""Compares a dispatch plus a combine with gloo's all_to_all_single, on the CPU ranks of one host.

usage: torchrun --nproc-per-node 2 beside_gloo.py [TOKENS...]

Gloo gets rows that are packed already, and counts that are known already. It only sends the rows out and back. ep4j
also routes the tokens, exchanges the counts and sums the outputs. The two take turns, and each figure is a median.
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

import ep4j

EXPERTS, TOP_K, HIDDEN = 256, 8, 7168
ROUNDS, ROUND_SECONDS, WARM_UP_SECONDS = 9, 0.2, 3.0


def slowest_rank(step, steps):
    """Returns the seconds of one step."""
    dist.barrier()
    started = time.perf_counter()
    for _ in range(steps):
        step()
    seconds = torch.tensor((time.perf_counter() - started) / steps, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def warm_up(step):
    """Returns how many steps make a round."""
    steps, spent = 1, 0.0
    while spent < WARM_UP_SECONDS:
        seconds = slowest_rank(step, steps)
        spent += seconds * steps
        steps = max(1, min(4 * steps, int(ROUND_SECONDS / seconds)))
    return steps


def compare(tokens):
    with ep4j.ExpertGroup(experts=EXPERTS, top_k=TOP_K, hidden=HIDDEN, max_tokens=tokens, device="cpu") as group:
        torch.manual_seed(group.rank)
        x = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16)
        weights, ids = torch.rand(tokens, EXPERTS).topk(TOP_K)

        owned = [torch.tensor(experts) for experts in group.placement()]
        goes_to = torch.stack([torch.isin(ids, experts).any(1) for experts in owned])
        packed = x[goes_to.nonzero()[:, 1]]
        send_counts, receive_counts = goes_to.sum(1), torch.empty(group.ranks, dtype=torch.int64)
        dist.all_to_all_single(receive_counts, send_counts)
        sends, receives = send_counts.tolist(), receive_counts.tolist()
        received, returned = x.new_empty(sum(receives), HIDDEN), torch.empty_like(packed)

        def gloo_step():
            dist.all_to_all_single(received, packed, receives, sends)
            dist.all_to_all_single(returned, received, sends, receives)

        def ep4j_step():
            batch = group.dispatch(x, ids, weights, views=True)
            return batch, group.combine(batch.rows, batch)

        gloo_step()
        batch, result = ep4j_step()
        torch.testing.assert_close(batch.rows[: batch.row_count()], received, rtol=0, atol=0)
        torch.testing.assert_close(result, x * goes_to.sum(0).unsqueeze(1))

        steps = {step: warm_up(step) for step in (gloo_step, ep4j_step)}
        rounds = [[slowest_rank(step, count) for step, count in steps.items()] for _ in range(ROUNDS)]
        gloo, ours = map(statistics.median, zip(*rounds, strict=True))
        if group.rank == 0:
            print(
                f"{tokens:5} tokens: gloo {gloo * 1e6:8.1f} µs, ep4j {ours * 1e6:8.1f} µs, speed-up {gloo / ours:.2f}"
            )


def main():
    dist.init_process_group("gloo")
    for tokens in map(int, sys.argv[1:] or ["1", "1024"]):
        compare(tokens)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
