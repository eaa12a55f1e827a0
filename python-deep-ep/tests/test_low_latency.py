"""V1's low-latency calls."""

import itertools

import pytest
import torch
import torch.distributed as dist
from batches import Batch, same

import deep_ep
import ep4j


def new_buffer():
    return deep_ep.Buffer(dist.group.WORLD, 0, 1 << 30, low_latency_mode=True)


def dispatch(buffer, batch, **keywords):
    return buffer.low_latency_dispatch(
        batch.x, batch.ids, batch.max_tokens, batch.experts, **{"use_fp8": False} | keywords
    )


def finish(event, hook):
    (hook or event.current_stream_wait)()


def check_slabs(batch, x, counts, expected=None):
    assert counts.tolist() == batch.expert_counts
    for expert, (tokens, _) in enumerate(batch.by_expert):
        same(x[expert, : len(tokens)], (batch.all_x if expected is None else expected)[tokens])


def every_mode(device):
    buffer = new_buffer()
    timings = [{}, {"async_finish": True}, {"return_recv_hook": True}]
    for seed, (timing, zero_copy) in enumerate(itertools.product(timings, (False, True))):
        batch = Batch(device, seed=seed, skewed=seed == 3)
        totals = torch.ones(batch.local_experts, dtype=torch.int32, device=device)
        x, counts, handle, event, hook = dispatch(buffer, batch, cumulative_local_expert_recv_stats=totals, **timing)
        finish(event, hook)
        assert x.shape == (batch.local_experts, batch.ranks * batch.max_tokens, batch.hidden)
        check_slabs(batch, x, counts)
        same(totals, counts + 1)
        source_tokens, ranges, *sizes = handle
        assert sizes == [batch.max_tokens, batch.hidden, batch.experts]
        for expert, (tokens, _) in enumerate(batch.by_expert):
            same(source_tokens[expert, : len(tokens)], batch.source_tokens[tokens].int())
            by_rank = torch.bincount(batch.sources[tokens], minlength=batch.ranks)
            same(ranges[expert], ((by_rank.cumsum(0) - by_rank) << 32) + by_rank)

        # The second combine finds its batch closed.
        for factor in (1, 2):
            outputs, out = x * factor, torch.empty_like(batch.x)
            if zero_copy:
                buffer.get_next_low_latency_combine_buffer(handle).copy_(outputs)
                outputs.fill_(float("nan"))
            y, event, hook = buffer.low_latency_combine(
                outputs, batch.ids, batch.weights, handle, zero_copy=zero_copy, out=out, **timing
            )
            finish(event, hook)
            assert y is out
            same(y, batch.weighted() * factor)
        check_slabs(batch, x, counts)


def test_every_mode_of_dispatch_and_combine(every_cluster):
    every_cluster(every_mode)


def micro_batches(device):
    buffer = new_buffer()
    batches = [Batch(device, seed=seed) for seed in range(3)]
    sent = [dispatch(buffer, batch, return_recv_hook=True) for batch in batches[:2]]
    for batch, (x, counts, _, _, hook) in zip(batches, sent, strict=False):
        hook()
        check_slabs(batch, x, counts)
    kept = sent[0][0].clone()
    # This replaces the first batch, whose handle must still work. The second's combine is not received before the next.
    x, counts, handle, _, _ = dispatch(buffer, batches[2])
    parts = [(batches[1], sent[1][0], sent[1][2]), (batches[0], kept, sent[0][2]), (batches[2], x, handle)]
    combined = [
        buffer.low_latency_combine(x, each.ids, each.weights, handle, return_recv_hook=True)
        for each, x, handle in parts
    ]
    check_slabs(batches[0], *dispatch(buffer, batches[0])[:2])
    for (batch, _, _), (y, _, hook) in zip(parts, combined, strict=True):
        hook()
        same(y, batch.weighted())


def test_micro_batches_interleave(every_cluster):
    every_cluster(micro_batches)


def fp8(device):
    buffer, batch = new_buffer(), Batch(device, hidden=1024)
    blocks = batch.all_x.float().unflatten(1, (-1, 128))
    amax = blocks.abs().amax(2)
    for round_scale, use_ue8m0 in [(False, False), (True, False), (True, True)]:
        (x, scales), counts, handle, _, _ = dispatch(
            buffer, batch, use_fp8=True, round_scale=round_scale, use_ue8m0=use_ue8m0
        )
        expected = (amax / 448).log2().ceil().exp2() if round_scale else amax / 448
        check_slabs(batch, x, counts, (blocks / expected.unsqueeze(2)).flatten(1).to(torch.float8_e4m3fn))
        if use_ue8m0:
            expected = (expected.view(torch.int32) >> 23).byte().view(torch.int32)
        check_slabs(batch, scales, counts, expected)
        assert scales.stride(1) == 1
        y, _, _ = buffer.low_latency_combine(torch.ones_like(x, dtype=torch.bfloat16), batch.ids, batch.weights, handle)
        same(y, (batch.weights * (batch.ids >= 0)).sum(1, True).expand_as(y).bfloat16())


def test_the_cast_to_fp8_in_each_format_of_scales(three_ranks):
    three_ranks(fp8)


def nvfp4(device):
    buffer = new_buffer()
    for batch in (Batch(device, max_tokens=128, hidden=128), Batch(device, max_tokens=50, hidden=96, skewed=True)):
        # Each block of 16 has its own scale, and the element 6, so that the cast loses nothing.
        block_scales = batch.integers(0, 4, batch.hidden // 16).exp2()
        batch.all_x[:, ::16] = 6
        batch.x = batch.own(batch.all_x * block_scales.repeat_interleave(16, 1).bfloat16())
        global_scale = torch.tensor(0.5, device=device)
        (x, tiles), counts, _, _, hook = dispatch(
            buffer, batch, use_nvfp4=True, x_global_scale=global_scale, return_recv_hook=True
        )
        hook()
        assert tiles.dtype == torch.float8_e4m3fn
        assert tiles.permute(5, 2, 4, 0, 1, 3).is_contiguous()
        scales = tiles.float().permute(5, 2, 1, 0, 4, 3).flatten(1, 3).flatten(2)
        check_slabs(batch, scales[..., : batch.hidden // 16], counts, block_scales / 2)
        pairs = x.permute(2, 0, 1).long()
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=device)
        values = torch.cat([magnitudes, -magnitudes])[torch.stack([pairs & 15, pairs >> 4], 3).flatten(2)]
        check_slabs(batch, values.bfloat16(), counts)


def test_the_cast_to_nvfp4_gives_tiled_scales(three_ranks):
    three_ranks(nvfp4)


def other_ids(device):
    buffer, batch = new_buffer(), Batch(device, skewed=True)
    without_first = batch.times(batch.all_weights[:, 1:].sum(1))
    x, _, handle, _, _ = dispatch(buffer, batch)
    ids = batch.ids.flip(1)
    ids[:, -1] = -1
    same(buffer.low_latency_combine(x, ids, batch.weights.flip(1), handle)[0], without_first)

    x, _, handle, _, _ = dispatch(buffer, batch)
    batch.ids[:, 0] = -1
    same(buffer.low_latency_combine(x, batch.ids, batch.weights, handle)[0], without_first)
    with pytest.raises(ep4j.StateError, match="topk_idx has changed"):
        buffer.low_latency_combine(x, batch.ids, batch.weights, handle)


def test_combine_sums_the_choices_that_its_own_ids_name(three_ranks):
    three_ranks(other_ids)


def refusals(device):
    buffer, batch = new_buffer(), Batch(device)
    x, _, handle, _, _ = dispatch(buffer, batch)
    for name, value in {"use_logfmt": True, "overlap": True, "combine_wait_recv_cost_stats": x}.items():
        with pytest.raises(NotImplementedError, match=name):
            buffer.low_latency_combine(x, batch.ids, batch.weights, handle, **{name: value})
    for name, value in {"use_ue8m0_for_sf": True, "dispatch_wait_recv_cost_stats": x}.items():
        with pytest.raises(NotImplementedError, match=name):
            dispatch(buffer, batch, **{name: value})
    with pytest.raises(ValueError, match="get_next_low_latency_combine_buffer"):
        buffer.low_latency_combine(x, batch.ids, batch.weights, handle, zero_copy=True)
    with pytest.raises(ValueError, match="round_scale"):
        dispatch(buffer, batch, use_fp8=True, use_ue8m0=True)
    y, _, _ = buffer.low_latency_combine(x, batch.ids, batch.weights, handle, overlap=False, block_m=64, num_sms=3)
    same(y, batch.weighted())


def test_what_would_change_a_result_is_refused(three_ranks):
    three_ranks(refusals)
