"""Streams and CUDA graphs."""

import pytest
import torch
import torch.distributed as dist
from batches import Batch, same

import deep_ep
import ep4j

SLOW_CYCLES = 200_000_000


def low_latency_step(buffer, batch, **timing):
    x, _, handle, event, hook = buffer.low_latency_dispatch(
        batch.x, batch.ids, batch.max_tokens, batch.experts, use_fp8=False, **timing
    )
    (hook or event.current_stream_wait)()
    y, event, hook = buffer.low_latency_combine(x * 1, batch.ids, batch.weights, handle, **timing)
    (hook or event.current_stream_wait)()
    return y


def worst_case_step(buffer, batch):
    worst = batch.ranks * batch.max_tokens
    x, *_, handle, event = buffer.dispatch(batch.x, **batch.routed(buffer), num_worst_tokens=worst, async_finish=True)
    event.current_stream_wait()
    return buffer.combine(x, handle)[0]


def expanded_step(buffer, batch):
    options = {"num_max_tokens_per_rank": batch.max_tokens, "do_expand": True, "do_cpu_sync": False}
    x, _, _, handle, _ = buffer.dispatch(batch.x, batch.ids, num_experts=batch.experts, **options)
    y, _, event = buffer.combine(x, handle, async_with_compute_stream=True)
    event.current_stream_wait()
    return y


def graphs(device):
    v1, elastic = deep_ep.Buffer(dist.group.WORLD), deep_ep.ElasticBuffer(dist.group.WORLD)

    def steps(batch):
        timings = [{}, {"async_finish": True}, {"return_recv_hook": True}]
        return [
            *(low_latency_step(v1, batch, **timing) for timing in timings),
            worst_case_step(v1, batch),
            expanded_step(elastic, batch),
        ]

    def check(results, batch):
        for found, expected in zip(
            results, [*[batch.weighted()] * 3, batch.summed_by_rank(), batch.summed_by_expert()], strict=True
        ):
            same(found, expected)

    static, graph = Batch(device), torch.cuda.CUDAGraph()
    steps(static)
    larger = Batch(device, max_tokens=300, skewed=True)
    with torch.cuda.graph(graph):
        results = steps(static)
        with pytest.raises(ep4j.StateError, match="before the capture"):
            low_latency_step(v1, larger)
    for seed in range(1, 4):
        check(steps(larger), larger)
        batch = Batch(device, seed=seed)
        for name in ("x", "ids", "weights"):
            getattr(static, name).copy_(getattr(batch, name))
        graph.replay()
        check(results, batch)


def test_graphs_replay_after_the_buffer_has_grown(gpu_cluster):
    gpu_cluster(graphs)


def overlap(device):
    buffer, batch = deep_ep.Buffer(dist.group.WORLD), Batch(device, skewed=True)
    x, *_, handle, _ = buffer.dispatch(batch.x, **batch.routed(buffer))
    buffer.combine(x, handle, async_finish=True)[2].current_stream_wait()
    torch.cuda.synchronize()

    # Rank 0's combine cannot end before the other ranks start theirs, which they do after its stream has gone on.
    if batch.rank == 0:
        y, _, event = buffer.combine(x, handle, async_finish=True)
        torch.cuda.current_stream().synchronize()
    dist.barrier()
    if batch.rank != 0:
        y, _, event = buffer.combine(x, handle, async_finish=True)
    event.current_stream_wait()
    same(y, batch.summed_by_rank())

    # A call must wait for slow work on the caller's stream, and must keep its input from the allocator.
    for previous in (False, True):
        late = torch.zeros_like(x)
        torch.cuda._sleep(SLOW_CYCLES)
        late.copy_(x)
        y, _, event = buffer.combine(
            late, handle, previous_event=buffer.capture() if previous else None, async_finish=True
        )
        del late
        torch.full_like(x, float("nan"))
        event.current_stream_wait()
        same(y, batch.summed_by_rank())


def test_an_asynchronous_call_overlaps_and_keeps_its_order(gpu_cluster):
    gpu_cluster(overlap)


def hook_on_another_stream(device):
    buffer, batch = deep_ep.Buffer(dist.group.WORLD), Batch(device)
    x, _, handle, _, _ = buffer.low_latency_dispatch(batch.x, batch.ids, batch.max_tokens, batch.experts, use_fp8=False)
    other = torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        torch.cuda._sleep(SLOW_CYCLES)
        y, _, hook = buffer.low_latency_combine(x, batch.ids, batch.weights, handle, return_recv_hook=True)
    hook()
    same(y, batch.weighted())


def test_a_hook_may_run_on_another_stream(gpu_cluster):
    gpu_cluster(hook_on_another_stream)
