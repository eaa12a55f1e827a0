"""V1's throughput calls."""

import gc
import os

import pytest
import torch
import torch.distributed as dist
from batches import Batch, round_up, same

import deep_ep
import ep4j


def layout_dispatch_and_combine(device):
    buffer = deep_ep.Buffer(dist.group.WORLD, 1 << 30)
    batch = Batch(device)
    layout, in_rank = batch.layout(buffer), batch.own(batch.all_in_rank)
    same(layout["is_token_in_rank"], in_rank)
    same(layout["num_tokens_per_rank"], in_rank.sum(0).int())
    same(layout["num_tokens_per_expert"], torch.bincount(batch.ids[batch.ids >= 0], minlength=batch.experts).int())
    hosts = os.environ["EP4J_SIMULATE_HOSTS"].split(",")
    if len(hosts) > 1 and len(set(hosts)) == 1:
        same(layout["num_tokens_per_rdma_rank"], torch.stack([part.any(1).sum() for part in in_rank.chunk(2, 1)]).int())
    else:
        assert layout["num_tokens_per_rdma_rank"] is None

    for asynchronous in (False, True):
        timing = {"async_finish": asynchronous, "previous_event": buffer.capture() if asynchronous else None}
        x, ids, weights, counts, handle, event = buffer.dispatch(
            batch.x, **layout, topk_idx=batch.ids, topk_weights=batch.weights, expert_alignment=4, **timing
        )
        assert (event.event is not None) == asynchronous
        event.current_stream_wait()
        same(x, batch.all_x[batch.received])
        same(ids, batch.local_ids[batch.received])
        same(weights, (batch.all_weights * (batch.local_ids >= 0))[batch.received])
        assert counts == [round_up(count, 4) for count in batch.expert_counts]
        ends = torch.bincount(batch.sources[batch.received], minlength=batch.ranks).cumsum(0).int()
        same(handle[0][:, batch.rank], ends)
        same(handle[-4], ends)

        biases = batch.x * 2, torch.ones_like(batch.x)
        y, summed, event = buffer.combine(x, handle, torch.ones_like(weights), biases, async_finish=asynchronous)
        event.current_stream_wait()
        same(y, batch.summed_by_rank() + biases[0] + biases[1])
        same(summed, in_rank.sum(1, True).expand(-1, batch.top_k).float())

        # Megatron frees the rows like this, and vLLM rewrites the ids.
        x.untyped_storage().resize_(0)
        ids.fill_(99)
        again, *nothing, _ = buffer.dispatch(-batch.x, handle=handle)
        assert nothing == [None] * 4
        same(again, -batch.all_x[batch.received])
        same(buffer.combine(-again, handle)[0], batch.summed_by_rank())


def test_layout_dispatch_and_combine(every_cluster):
    every_cluster(layout_dispatch_and_combine)


def without_ids(device):
    buffer, batch = deep_ep.Buffer(dist.group.WORLD), Batch(device)
    x, ids, weights, counts, handle, _ = buffer.dispatch(batch.x, **batch.layout(buffer))
    same(x, batch.all_x[batch.received])
    assert (ids, weights, counts) == (None, None, batch.expert_counts)
    same(buffer.combine(x, handle)[0], batch.summed_by_rank())


def test_a_dispatch_needs_no_ids(every_cluster):
    every_cluster(without_ids)


def worst_case(device):
    buffer = deep_ep.Buffer(dist.group.WORLD)
    for batch in (Batch(device), Batch(device, max_tokens=300, hidden=200, skewed=True)):
        worst, count = batch.max_tokens * batch.ranks, len(batch.received)
        x, ids, _, counts, handle, _ = buffer.dispatch(batch.x, **batch.routed(buffer), num_worst_tokens=worst)
        assert (len(x), len(ids), counts) == (worst, worst, [])
        same(x[:count], batch.all_x[batch.received])
        same(ids[:count], batch.local_ids[batch.received])
        assert (ids[count:] == -1).all()
        same(buffer.combine(x, handle)[0], batch.summed_by_rank())


def test_without_a_host_wait_any_skew_fits(every_cluster):
    every_cluster(worst_case)


def changing_shapes(device):
    buffer = deep_ep.Buffer(dist.group.WORLD)
    batches = [
        Batch(device),
        Batch(device, hidden=33, experts=2, top_k=1, dtype=torch.float16),
        Batch(device, hidden=16, experts=40, top_k=17, dtype=torch.float32),
        Batch(device, max_tokens=9000, skewed=True),
    ]
    dispatched = [buffer.dispatch(batch.x, **batch.routed(buffer)) for batch in batches]
    for batch, (x, *_, handle, _) in zip(batches, dispatched, strict=True):
        same(batch.layout(buffer)["is_token_in_rank"], batch.own(batch.all_in_rank))
        same(buffer.combine(x, handle)[0], batch.summed_by_rank())

    # A handle is only routing, so its later calls may have other rows.
    batch, (x, *_, handle, _) = batches[0], dispatched[0]
    batch.ids.fill_(-1)
    same(buffer.combine(x[:, :50].float(), handle)[0], batch.summed_by_rank()[:, :50].float())
    same(buffer.dispatch(batch.x[:, :7].half(), handle)[0], batch.all_x[batch.received, :7].half())


def test_shapes_may_change_while_handles_stay_valid(three_ranks):
    three_ranks(changing_shapes)


def quantized(device):
    buffer, batch = deep_ep.Buffer(dist.group.WORLD), Batch(device, hidden=1024)
    formats = [
        (torch.float8_e4m3fn, 1024, torch.float32, 8),
        (torch.float8_e4m3fn, 1024, torch.int32, 2),
        (torch.float8_e4m3fn, 1024, torch.int32, 8),
        (torch.float8_e4m3fn, 1024, torch.uint8, 32),
        (torch.float8_e5m2, 1024, torch.float32, 1),
        (torch.int8, 1024, torch.float32, 1),
        (torch.uint8, 512, torch.float8_e4m3fn, 64),
    ]
    for row_type, width, scale_type, scale_width in formats:
        rows = batch.integers(0, 256, width).byte()
        scales = batch.integers(0, 256, scale_width * scale_type.itemsize).byte()
        given = batch.own(rows).view(row_type), batch.own(scales).view(scale_type).t().contiguous().t()
        first, *_, handle, _ = buffer.dispatch(given, **batch.routed(buffer))
        for x in (first, buffer.dispatch(given, handle)[0]):
            same(x[0], rows[batch.received].view(row_type))
            same(x[1], scales[batch.received].view(scale_type))
        same(buffer.combine(batch.all_x[batch.received].to(device), handle)[0], batch.summed_by_rank())


def test_rows_and_scales_of_any_type_arrive_unchanged(three_ranks):
    three_ranks(quantized)


def mistakes(device):
    buffer, batch = deep_ep.Buffer(dist.group.WORLD, explicitly_destroy=True), Batch(device, skewed=True)
    routed = batch.routed(buffer)
    with pytest.raises(ValueError, match="get_dispatch_layout"):
        buffer.dispatch(batch.x, topk_idx=batch.ids)
    with pytest.raises(ValueError, match="tuple of such a tensor"):
        buffer.dispatch([batch.x], **routed)
    with pytest.raises(NotImplementedError, match="is_token_in_rank differs"):
        buffer.dispatch(batch.x, **routed | {"is_token_in_rank": ~routed["is_token_in_rank"]})
    bad_ids = batch.ids + (batch.experts if batch.rank == 2 else 0)
    with pytest.raises(ep4j.BadCallError, match=r"rank 2.*expert"):
        buffer.dispatch(batch.x, **routed | {"topk_idx": bad_ids})
    x, *_, handle, _ = buffer.dispatch(batch.x, **routed | {"is_token_in_rank": routed["is_token_in_rank"].clone()})
    with pytest.raises(NotImplementedError, match=r"handle\[3\]"):
        handle[3]
    buffer.destroy()
    with pytest.raises(ep4j.StateError, match="destroyed"):
        buffer.dispatch(batch.x, **routed)
    with pytest.raises(ep4j.StateError, match="closed"):
        buffer.combine(x, handle)


def test_mistakes_name_their_cause(three_ranks):
    three_ranks(mistakes)


def dropping(device):
    gc.collect()
    before = len(ep4j._process.open_groups)
    buffer, batch = deep_ep.Buffer(dist.group.WORLD), Batch(device)
    x, *_, handle, _ = buffer.dispatch(batch.x, **batch.routed(buffer))
    # Megatron replaces its buffer when a size hint grows, even between a forward and a backward pass.
    buffer = deep_ep.Buffer(dist.group.WORLD)
    same(buffer.combine(x, handle)[0], batch.summed_by_rank())
    assert len(ep4j._process.open_groups) == before + 1
    del handle
    assert len(ep4j._process.open_groups) == before


def test_a_dropped_buffer_is_freed_with_its_last_handle(three_ranks):
    three_ranks(dropping)
