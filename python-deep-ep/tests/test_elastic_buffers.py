"""ElasticBuffer and EPBuffer."""

import itertools
import os

import pytest
import torch
import torch.distributed as dist
from batches import Batch, round_up, same

import deep_ep


def new_buffer(kind=deep_ep.ElasticBuffer, **keywords):
    return kind(dist.group.WORLD, num_max_tokens_per_rank=12, **keywords)


def dispatch(buffer, batch, x=None, **keywords):
    return buffer.dispatch(batch.x if x is None else x, batch.ids, batch.weights, num_experts=batch.experts, **keywords)


def check_handle(buffer, batch, handle, alignment, waits):
    padded = [round_up(count, alignment) for count in batch.expert_counts]
    assert handle.num_recv_tokens_per_expert_list == (padded if waits else [])
    assert handle.num_recv_tokens == (len(batch.received) if waits else batch.ranks * batch.max_tokens)
    assert handle.num_unaligned_recv_tokens_per_expert.tolist() == batch.expert_counts
    ends = torch.tensor(padded).cumsum(0)
    if handle.do_expand:
        ends += torch.tensor(batch.expert_counts) - torch.tensor(padded)
    same(handle.psum_num_recv_tokens_per_expert, ends.int())
    positions = batch.sources[batch.received] % buffer.num_scaleup_ranks
    by_position = torch.bincount(positions, minlength=buffer.num_scaleup_ranks)
    same(handle.psum_num_recv_tokens_per_scaleup_rank, by_position.cumsum(0).int())
    indexes = (batch.sources * batch.max_tokens + batch.source_tokens)[batch.received]
    same(handle.recv_src_metadata[: len(indexes), 0], indexes.int())


def plain(device):
    buffer = new_buffer()
    hosts = list(map(int, os.environ["EP4J_SIMULATE_HOSTS"].split(",")))
    assert buffer.get_logical_domain_size() == ((len(hosts), hosts[0]) if len(set(hosts)) == 1 else (1, sum(hosts)))
    for waits, asynchronous in itertools.product((True, False), repeat=2):
        batch = Batch(device, skewed=asynchronous)
        totals = torch.zeros(batch.local_experts, dtype=torch.int32, device=device)
        timing = {"async_with_compute_stream": asynchronous}
        x, ids, weights, handle, event = dispatch(
            buffer, batch, expert_alignment=4, do_cpu_sync=waits, cumulative_local_expert_recv_stats=totals, **timing
        )
        with event:
            assert handle.topk_idx.data_ptr() != batch.ids.data_ptr() or not len(batch.ids)
        count = len(batch.received)
        assert len(x) == (count if waits else batch.ranks * batch.max_tokens)
        same(x[:count], batch.all_x[batch.received])
        same(ids[:count], batch.local_ids[batch.received])
        same(weights[:count], batch.all_weights[batch.received])
        assert totals.tolist() == batch.expert_counts
        check_handle(buffer, batch, handle, 4, waits)

        y, returned, event = buffer.combine(x, handle, weights, batch.x, **timing)
        event.current_stream_wait()
        same(y, batch.summed_by_rank() + batch.x)
        same(returned, batch.weights * (batch.ids >= 0))
        again, same_ids, no_weights, same_handle, _ = buffer.dispatch(-batch.x, handle=handle)
        same(again[:count], -x[:count])
        same(same_ids, ids)
        assert (no_weights, same_handle) == (None, handle)
    buffer.barrier(with_cpu_sync=True)


def test_a_row_for_each_token(every_cluster):
    every_cluster(plain)


def expanded(device):
    buffer = new_buffer()
    for waits, (alignment, max_tokens, skewed) in itertools.product((True, False), [(1, 12, False), (8, 200, True)]):
        batch = Batch(device, max_tokens, skewed=skewed)
        options = {"do_expand": True, "expert_alignment": alignment, "num_max_tokens_per_rank": max_tokens}
        x, ids, weights, handle, _ = dispatch(buffer, batch, do_cpu_sync=waits, **options)
        assert ids is None
        check_handle(buffer, batch, handle, alignment, waits)
        again, _, doubled, _, _ = buffer.dispatch(-batch.x, topk_weights=batch.weights * 2, handle=handle, **options)
        start = 0
        for tokens, choices in batch.by_expert:
            end, padded_end = start + len(tokens), round_up(start + len(tokens), alignment)
            same(x[start:end], batch.all_x[tokens])
            same(again[start:end], -batch.all_x[tokens])
            same(weights[start:end], batch.all_weights[tokens, choices])
            same(doubled[start:end], batch.all_weights[tokens, choices] * 2)
            assert not x[end:padded_end].any()
            slots = handle.recv_src_metadata.cpu()[torch.searchsorted(batch.received, tokens.contiguous()), 2 + choices]
            same(slots, torch.arange(start, end).int())
            start = padded_end
        assert len(x) == start if waits else len(x) >= start

        y, returned, _ = buffer.combine(x, handle, weights)
        same(y, batch.summed_by_expert())
        same(returned, batch.weights * (batch.ids >= 0))


def test_a_row_for_each_token_and_expert(every_cluster):
    every_cluster(expanded)


def sum_by_last_choice(terms, groups):
    """Sums each group's terms, and returns the rounded sums in the order of the groups' last terms."""
    ordered = list(dict.fromkeys(reversed(groups)))[::-1]
    return [
        sum(t for t, g in zip(terms, groups, strict=True) if g == group).bfloat16().float() for group in ordered
    ], ordered


def rounding(device):
    batch = Batch(device, experts=4 * dist.get_world_size(), top_k=6)
    hosts = list(map(int, os.environ["EP4J_SIMULATE_HOSTS"].split(",")))
    island_of = torch.arange(len(hosts)).repeat_interleave(torch.tensor(hosts)).tolist()
    # Each choice has its own output, with all of BF16's bits, and small enough a range that FP32 adds them exactly.
    outputs = (batch.integers(-255, 256, 8 * batch.hidden) / 64).bfloat16().unflatten(1, (8, -1))
    rows = torch.cat([outputs[tokens, choices] for tokens, choices in batch.by_expert]).to(device)
    biases = batch.own(outputs[:, 6]), batch.own(outputs[:, 7])
    for multiple in (True, False):
        buffer = new_buffer(allow_multiple_reduction=multiple)
        handle = dispatch(buffer, batch, do_expand=True)[3]
        y = buffer.combine(rows, handle, bias=biases)[0]
        for found, ids, own in zip(y, batch.ids.tolist(), batch.own(outputs).cpu().float(), strict=True):
            terms = [own[k] for k, expert in enumerate(ids) if expert >= 0]
            if multiple:
                terms, ranks = sum_by_last_choice(terms, [expert // 4 for expert in ids if expert >= 0])
                if len(hosts) > 1:
                    terms, _ = sum_by_last_choice(terms, [island_of[rank] for rank in ranks])
            same(found, sum(terms, own[6] + own[7]).bfloat16())


def test_sums_are_rounded_where_deep_ep_rounds_them(every_cluster):
    every_cluster(rounding)


def column_major_scales(device):
    buffer, batch = new_buffer(hidden=512), Batch(device, hidden=512)
    for row_type, width, scale_width in [(torch.float8_e4m3fn, 512, 4), (torch.int8, 256, 3)]:
        rows, scales = batch.integers(0, 256, width).byte(), batch.integers(0, 1 << 30, scale_width).int()
        given = batch.own(rows).view(row_type), batch.own(scales)
        (x, received), _, _, handle, _ = dispatch(buffer, batch, given, use_tma_aligned_col_major_sf=True)
        same(x, rows[batch.received].view(row_type))
        same(received, scales[batch.received])
        assert received.stride() == (1, round_up(len(x), 4))
        same(buffer.combine(batch.all_x[batch.received].to(device), handle)[0], batch.summed_by_rank())


def test_scales_may_arrive_column_major(three_ranks):
    three_ranks(column_major_scales)


def deferred(device):
    buffer, batch = new_buffer(deep_ep.EPBuffer), Batch(device)
    timing = {"async_with_compute_stream": True, "defer_epilogue": True}
    x, _, weights, handle = dispatch(buffer, batch, **timing).current_stream_wait()
    assert handle.topk_idx is batch.ids
    y, returned = buffer.combine(x, handle, weights, **timing).wait()
    same(y, batch.summed_by_rank())
    same(returned, batch.weights * (batch.ids >= 0))
    with pytest.raises(ValueError, match="do_expand is True, but the handle's is False"):
        buffer.dispatch(batch.x, handle=handle, do_expand=True)


def test_a_deferred_epilogue_returns_the_results(three_ranks):
    three_ranks(deferred)
