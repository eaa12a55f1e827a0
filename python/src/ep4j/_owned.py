"""The calls whose batch is in ordinary tensors, with a handle for its routing."""

from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import NoReturn, TypeVar

import torch
from torch import Tensor

from ep4j import _borrowed, _structs
from ep4j._arguments import MASKED, Options, Text, buffers, combine_args, dispatch_args
from ep4j._batch import BatchTensors
from ep4j._errors import BadCallError
from ep4j._layer import Layer
from ep4j._tensors import describe

# Takes the sizes, and the keywords dtype and device.
_Allocate = Callable[..., Tensor]
_Tensors = TypeVar("_Tensors", bound=Sequence[Tensor | None])


def allocate(
    layer: Layer, options: Options, x: Tensor, ids: Tensor, scales: Tensor | None, rows: int, make: _Allocate
) -> list[Tensor | None]:
    """Returns the tensors of a batch of this many rows, in the order of BatchTensors. The caller's function makes those
    that have an entry for each row. In layout "masked" the window fixes the number of rows."""
    views = _borrowed.views(layer, options, _borrowed.row_format(x, scales))
    device = layer._rank.device

    def per_row(view: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
        if view is None:
            return None
        shape = view.shape if options.layout == MASKED else (rows, *view.shape[1:])
        return make(shape, dtype=dtype or view.dtype, device=device)

    def whole(view: Tensor | None) -> Tensor | None:
        return None if view is None else torch.empty(view.shape, dtype=view.dtype, device=device)

    if views.scales is not None and views.scales.stride(-1) != 1:
        # Column-major scales keep their columns 16 bytes apart, as in the window.
        *slabs, length, width = views.scales.shape
        length = length if options.layout == MASKED else rows
        columns = make((*slabs, width, (length + 3) // 4 * 4), dtype=views.scales.dtype, device=device)
        row_scales: Tensor | None = columns.narrow(-1, 0, length).transpose(-1, -2)
    else:
        row_scales = per_row(views.scales)
    return [
        per_row(views.rows),
        row_scales,
        per_row(views.expert_ids, ids.dtype),
        per_row(views.weights),
        per_row(views.source_ranks),
        per_row(views.source_tokens),
        whole(views.expert_counts),
        whole(views.expert_ends),
        whole(views.row_count),
    ]


def _buffers(tensors: Sequence[Tensor | None], memory: Tensor | None = None, global_ids: bool = False) -> bytes:
    return buffers([describe(tensor, "a buffer") for tensor in tensors], describe(memory, "a handle"), global_ids)


def _handle_memory(layer: Layer, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=layer._rank.device)


def dispatch(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    max_rows: int | None,
    global_ids: bool,
) -> list[Tensor | None]:
    """Returns the batch's tensors in the order of BatchTensors, and then its handle."""
    if options.layout == MASKED:
        return _dispatch_masked(layer, options, x, ids, weights, scales, global_scale)
    # With max_rows no rank knows where the rows end, so whatever lies beyond them must be harmless in a gradient.
    make = torch.empty if max_rows is None else torch.zeros

    def make_tensors(rows: int, expert_counts: list[int]) -> list[Tensor | None]:
        return allocate(layer, options, x, ids, scales, rows, make)

    tensors, memory = deliver(layer, options, x, ids, weights, scales, global_scale, max_rows, global_ids, make_tensors)
    return [*tensors, memory]


def deliver(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    max_rows: int | None,
    global_ids: bool,
    make_tensors: Callable[[int, list[int]], _Tensors],
) -> tuple[_Tensors, Tensor]:
    """Dispatches into the tensors that make_tensors returns, and returns those tensors and the handle.

    make_tensors gets the number of rows and each local expert's count. With max_rows the list of counts is empty.
    make_tensors must return its tensors in the order of ep4j_buffers.
    """
    rank = layer._rank
    stream = _borrowed.free_lane(rank, options.lane).streams.current()
    handle = c_void_p()
    try:
        named = {"x": x, "topk_ids": ids, "topk_weights": weights, "scales": scales, "global_scale": global_scale}
        tokens, *others = (describe(tensor, name) for name, tensor in named.items())
        if max_rows is not None:
            # The buffers come before the call, so a mistake in their format is found on this rank alone.
            _borrowed.views(layer, options, _borrowed.row_format(x, scales))
    except BadCallError as error:
        reject_dispatch(layer, options, str(error).removeprefix(f"rank {rank.rank}: "))
    args = dispatch_args(stream, layer._pointer, options, tokens, *others)  # type: ignore[arg-type]

    if max_rows is None:
        counts = _structs.Counts()
        rank.check(rank.library.ep4j_begin_dispatch(rank.pointer, args, byref(counts)))
    try:
        if max_rows is None:
            tensors = make_tensors(counts.rows, counts.expert_counts[: layer.local_experts])
            memory = _handle_memory(layer, counts.handle_bytes)
        else:
            tensors = make_tensors(max_rows, [])
            memory = _handle_memory(layer, rank.handle_bytes)
        given, failure = _buffers(tensors, memory, global_ids), None
    except BaseException as error:
        # Without buffers the call is rejected on every rank, so no rank waits for this one.
        given, failure = _buffers([]), error
    if max_rows is None:
        status = rank.library.ep4j_receive_into(rank.pointer, options.lane, stream, given, byref(handle))
    else:
        status = rank.library.ep4j_dispatch_into(rank.pointer, args, given, byref(handle))
    if failure is not None:
        raise failure
    rank.check(status)
    rank.handles.add(memory, handle.value or 0)
    return tensors, memory


def _dispatch_masked(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
) -> list[Tensor | None]:
    """Layout "masked" exists only in the window, so this copies the batch out of the window."""
    rank = layer._rank
    memory, handle = _handle_memory(layer, rank.handle_bytes), c_void_p()
    rank.check(rank.library.ep4j_handle_in(rank.pointer, describe(memory, "a handle"), byref(handle)))
    rank.handles.add(memory, handle.value or 0)
    _borrowed.dispatch(layer, options, x, ids, weights, scales, global_scale, keep_in=handle.value or 0)
    views = _borrowed.views(layer, options, _borrowed.row_format(x, scales))
    tensors = allocate(layer, options, x, ids, scales, 0, torch.empty)
    unused = views.unused_rows()
    for name, view, tensor in zip(BatchTensors._fields, views, tensors, strict=False):
        if view is not None and tensor is not None:
            tensor.copy_(view)
            if tensor.dim() > 1:
                _fill(tensor, unused, -1 if name.startswith("source") else 0)
    _borrowed.close_batch(rank, options.lane)
    return [*tensors, memory]


def _fill(tensor: Tensor, rows: Tensor, value: int) -> Tensor:
    # PyTorch cannot fill FP8 by a mask.
    fillable = tensor.view(torch.uint8) if tensor.dtype.itemsize == 1 else tensor
    fillable.masked_fill_(rows if tensor.dim() == 2 else rows.unsqueeze(-1), value)
    return tensor


def replay(layer: Layer, options: Options, x: Tensor, handle: Tensor, rows: int, exact: bool) -> Tensor:
    """Dispatches other tokens with a handle's routing, and returns their rows."""
    rank = layer._rank
    if options.layout == MASKED:
        _borrowed.dispatch(layer, options, x, None, replay=rank.handles.find(handle))
        views = _borrowed.views(layer, options, _borrowed.row_format(x, None))
        result = _fill(views.rows.clone(memory_format=torch.contiguous_format), views.unused_rows(), 0)
        _borrowed.close_batch(rank, options.lane)
        return result
    result = x.new_empty(rows, x.shape[1]) if exact else x.new_zeros(rows, x.shape[1])
    replay_into(layer, options, x, None, handle, [result])
    return result


def replay_into(
    layer: Layer, options: Options, x: Tensor, scales: Tensor | None, handle: Tensor, tensors: Sequence[Tensor | None]
) -> None:
    """Dispatches other tokens with a handle's routing, into tensors that are in the order of ep4j_buffers."""
    rank = layer._rank
    lane = _borrowed.free_lane(rank, options.lane)
    args = dispatch_args(
        lane.streams.current(),
        layer._pointer,
        options,
        describe(x, "x"),
        scales=describe(scales, "scales"),
        replay=rank.handles.find(handle),
    )
    rank.check(rank.library.ep4j_dispatch_into(rank.pointer, args, _buffers(tensors), None))
    lane.streams.record_use([handle])


def combine(
    layer: Layer,
    options: Options,
    outputs: Tensor,
    handle: Tensor,
    tokens: int,
    weights: Tensor | None = None,
    bias: Tensor | None = None,
    gradients: tuple[Tensor, Tensor] | None = None,
    *,
    unweighted: bool = False,
    second_bias: Tensor | None = None,
    by_last_choice: bool = False,
    summed_gradients: bool = False,
) -> Tensor:
    """Returns each token's sum. The keywords are those of ep4j_combine_args.

    `gradients` is a pair of weight gradients: an output with an entry for each top-k choice, and an input with an entry
    for each received weight.
    """
    rank = layer._rank
    lane = _borrowed.free_lane(rank, options.lane)
    stream = lane.streams.current()
    result = torch.empty(tokens, layer.hidden, dtype=rank.output_type, device=rank.device)
    of_choices, of_rows = gradients or (None, None)
    try:
        args = combine_args(
            stream,
            options,
            describe(outputs, "outputs"),
            describe(result, "the result"),
            describe(weights, "weights"),
            describe(bias, "bias"),
            describe(of_choices, "the gradient of topk_weights"),
            describe(of_rows, "the gradient of the batch's weights"),
            rank.handles.find(handle),
            unweighted,
            second_bias=describe(second_bias, "the second bias"),
            by_last_choice=by_last_choice,
            summed_gradients=summed_gradients,
        )
    except BadCallError as error:
        reject_combine(layer, options, handle, str(error))
    rank.check(rank.library.ep4j_combine(rank.pointer, args))
    # The caller cannot see the handle, and so cannot do this if the dispatch was on another stream.
    lane.streams.record_use([handle])
    return result


def reject_dispatch(layer: Layer, options: Options, reason: str) -> NoReturn:
    """Takes part in a dispatch only to make it fail on every rank."""
    rank, text = layer._rank, Text(reason)
    if options.layout == MASKED:
        _borrowed.dispatch(layer, options, torch.empty(0), None, refusal=reason)
    stream = _borrowed.free_lane(rank, options.lane).streams.current()
    args = dispatch_args(stream, layer._pointer, options, reject=text.address)
    rank.check(rank.library.ep4j_begin_dispatch(rank.pointer, args, byref(_structs.Counts())))
    raise AssertionError("ep4j accepted a rejected dispatch")


def reject_combine(layer: Layer, options: Options, handle: Tensor, reason: str) -> NoReturn:
    """Takes part in a combine only to make it fail on every rank."""
    rank, text = layer._rank, Text(reason)
    stream = _borrowed.free_lane(rank, options.lane).streams.current()
    args = combine_args(stream, options, handle=rank.handles.find(handle), reject=text.address)
    rank.check(rank.library.ep4j_combine(rank.pointer, args))
    raise AssertionError("ep4j accepted a rejected combine")
