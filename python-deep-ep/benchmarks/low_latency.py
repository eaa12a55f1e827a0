"""Compares a low-latency step through deep_ep with the same step through ep4j, both replayed from CUDA graphs.

usage: python low_latency.py [TOKENS...], or the same under torchrun with a GPU for each rank

Each step casts to FP8 on the way out, and is weighted at combine, as DeepEP's callers do it. The experts do no work.
"""

import os
import statistics
import sys

import torch
import torch.distributed as dist

import deep_ep
import ep4j

LOCAL_EXPERTS, TOP_K, HIDDEN = 32, 8, 7168
STEPS, ROUNDS = 20, 51


def microseconds(step):
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(STEPS):
            step()
    times = []
    for _ in range(ROUNDS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / STEPS)
    return statistics.median(times)


def compare(tokens):
    experts = LOCAL_EXPERTS * dist.get_world_size()
    x = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16, device="cuda")
    weights, ids = torch.rand(tokens, experts, device="cuda").topk(TOP_K)
    own_outputs = x.new_zeros(LOCAL_EXPERTS, dist.get_world_size() * tokens, HIDDEN)
    buffer = deep_ep.Buffer(dist.group.WORLD, low_latency_mode=True, explicitly_destroy=True)
    shape = {"experts": experts, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": tokens, "max_decode_tokens": tokens}
    group = ep4j.ExpertGroup(**shape, layouts=["masked"])

    def through_ep4j(in_window):
        batch = group.dispatch(x, ids, layout="masked", cast="fp8", column_major_scales=True, views=True)
        group.combine(batch.outputs if in_window else own_outputs, batch, weights=weights)

    def through_deep_ep(in_window):
        handle = buffer.low_latency_dispatch(x, ids, tokens, experts)[2]
        outputs = buffer.get_next_low_latency_combine_buffer(handle) if in_window else own_outputs
        buffer.low_latency_combine(outputs, ids, weights, handle, zero_copy=in_window)

    for name, in_window in {"outputs in the window": True, "outputs copied": False}.items():
        direct, layered = (microseconds(lambda: step(in_window)) for step in (through_ep4j, through_deep_ep))  # noqa: B023
        if dist.get_rank() == 0:
            print(
                f"{tokens:4} tokens, {name:22} ep4j {direct:6.1f} µs, deep_ep {layered:6.1f} µs, {layered / direct:.3f}"
            )
    buffer.destroy()
    group.close()


def main():
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("gloo", **alone)
    for tokens in map(int, sys.argv[1:] or ["8", "128"]):
        compare(tokens)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
