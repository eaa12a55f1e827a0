"""The calls whose batch is a view of the lane's window."""

from ctypes import byref

import torch
from torch import Tensor

from ep4j import _structs, _tensors
from ep4j._arguments import Options, Text, combine_args, dispatch_args
from ep4j._batch import BatchTensors
from ep4j._errors import BadCallError
from ep4j._layer import Layer
from ep4j._rank import LaneState, Rank
from ep4j._tensors import ABSENT, describe

# The type and width of the tokens, and then of their scales.
RowFormat = tuple[torch.dtype, int, torch.dtype | None, int]


def row_format(x: Tensor, scales: Tensor | None) -> RowFormat:
    return (x.dtype, x.shape[-1], None, 0) if scales is None else (x.dtype, x.shape[-1], scales.dtype, scales.shape[-1])


def views(layer: Layer, options: Options, format: RowFormat) -> BatchTensors:
    """Returns the views that such a dispatch fills. They also give the types and widths of an owned batch."""
    rank = layer._rank
    key = (layer._pointer, options, format)
    found = rank.views.get(key)
    if found is None:
        tokens = _tensors.describe_type(format[0], format[1], rank.device_code)
        scales = _tensors.describe_type(format[2], format[3], rank.device_code)
        args, batch = dispatch_args(0, layer._pointer, options, tokens, scales=scales), _structs.Batch()
        rank.check(rank.library.ep4j_get_batch(rank.pointer, args, byref(batch)))
        found = rank.views[key] = BatchTensors._make(rank.view(getattr(batch, name)) for name in BatchTensors._fields)
    return found


def free_lane(rank: Rank, index: int) -> LaneState:
    """Returns a lane for a new call, after closing any batch of views that was never combined."""
    lane = rank.lane(index)
    if lane.batch_open and not lane.sent:
        close_batch(rank, index)
    return lane


def close_batch(rank: Rank, index: int) -> None:
    rank.lanes[index].batch_open = False
    rank.check(rank.library.ep4j_close_batch(rank.pointer, index))


def dispatch(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor | None,
    weights: Tensor | None = None,
    scales: Tensor | None = None,
    global_scale: Tensor | None = None,
    send_only: bool = False,
    replay: int = 0,
    keep_in: int = 0,
    refusal: str | None = None,
) -> int:
    """Dispatches into the window, and returns the batch's number. A refusal rejects the call on every rank."""
    rank = layer._rank
    lane = free_lane(rank, options.lane)
    stream = lane.streams.current()
    try:
        if refusal is not None:
            raise BadCallError(refusal)
        args = dispatch_args(
            stream,
            layer._pointer,
            options,
            describe(x, "x"),
            describe(ids, "topk_ids"),
            describe(weights, "topk_weights"),
            ABSENT if scales is None else describe(scales, "scales"),
            ABSENT if global_scale is None else describe(global_scale, "global_scale"),
            replay,
            keep_in,
            send_only,
        )
    except BadCallError as error:
        reason = Text(str(error))
        args = dispatch_args(stream, layer._pointer, options, reject=reason.address)
    if not lane.sent:
        lane.batches += 1
    if status := rank.library.ep4j_dispatch(rank.pointer, args):
        rank.check(status)
    lane.batch_open = True
    if send_only:
        lane.sent, lane.sent_on = (None, x, ids, weights, scales, global_scale), stream
    return lane.batches


def combine(
    layer: Layer,
    options: Options,
    outputs: Tensor,
    tokens: int,
    weights: Tensor | None,
    bias: Tensor | None,
    send_only: bool = False,
    refusal: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Combines the lane's open batch, and returns the tensor that gets the result."""
    rank = layer._rank
    lane = rank.lane(options.lane)
    stream = lane.streams.current()
    if out is None:
        out = torch.empty(tokens, layer.hidden, dtype=rank.output_type, device=rank.device)
    try:
        if refusal is not None:
            raise BadCallError(refusal)
        args = combine_args(
            stream,
            options,
            describe(outputs, "outputs"),
            describe(out, "the result"),
            ABSENT if weights is None else describe(weights, "weights"),
            ABSENT if bias is None else describe(bias, "bias"),
            send_only=send_only,
        )
    except BadCallError as error:
        reason = Text(str(error))
        args = combine_args(stream, options, reject=reason.address)
    if status := rank.library.ep4j_combine(rank.pointer, args):
        rank.check(status)
    lane.batch_open = False
    if send_only:
        lane.sent, lane.sent_on = (out, outputs, weights, bias), stream
    return out


def receive(rank: Rank, index: int) -> Tensor | None:
    """Finishes the call that the lane has sent, and returns its result if it is a combine."""
    lane = rank.lane(index)
    stream = lane.streams.current()
    sent, lane.sent = lane.sent, ()
    if stream != lane.sent_on:
        lane.streams.record_use(sent)
    rank.check(rank.library.ep4j_receive(rank.pointer, index, stream))
    return sent[0]
