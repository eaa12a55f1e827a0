"""Measures the host's time for a dispatch plus a combine on a GPU, without graphs.

usage: python host_cost.py, or torchrun --nproc-per-node N host_cost.py

Each round enqueues fewer steps than CUDA's launch queue holds, and the stream drains outside the timed part.
"""

import functools
import statistics
import time

import torch

import ep4j

EXPERTS, TOP_K, HIDDEN, TOKENS = 256, 8, 7168, 128
STEPS, WARM_UP_SECONDS, ROUNDS = 100, 2.0, 15
CASES = {
    "token, views": {"views": True},
    "expert, views": {"layout": "expert", "views": True},
    "masked, FP8, views": {"layout": "masked", "cast": "fp8", "views": True},
    "expert, max_rows": {"layout": "expert", "max_rows": 2 * TOKENS * TOP_K},
}


def time_round(group, x, ids, weights, options):
    """Returns the seconds of one step."""
    dispatch = functools.partial(group.dispatch, x, ids, weights, **options)
    started = time.perf_counter()
    for _ in range(STEPS):
        batch = dispatch()
        group.combine(batch.outputs, batch)
    seconds = time.perf_counter() - started
    group.check()
    return seconds / STEPS


def main():
    with ep4j.ExpertGroup(
        experts=EXPERTS,
        top_k=TOP_K,
        hidden=HIDDEN,
        max_tokens=TOKENS,
        max_decode_tokens=TOKENS,
        layouts=["token", "expert", "masked"],
        config={"allow-shared-gpu": True},
    ) as group:
        x = torch.randn(TOKENS, HIDDEN, dtype=torch.bfloat16, device=group.device)
        weights, ids = torch.rand(TOKENS, EXPERTS, device=group.device).topk(TOP_K)
        for name, options in CASES.items():
            # The JVM compiles a method only after thousands of calls. All ranks must run the same number of rounds.
            warm_until = time.monotonic() + WARM_UP_SECONDS
            while group.all_reduce(torch.tensor([int(time.monotonic() < warm_until)], device=group.device)).item():
                time_round(group, x, ids, weights, options)
            seconds = statistics.median(time_round(group, x, ids, weights, options) for _ in range(ROUNDS))
            if group.rank == 0:
                print(f"{name:20} {seconds * 1e6:7.1f} µs on {group.ranks} rank(s), {group.device}")


if __name__ == "__main__":
    main()
