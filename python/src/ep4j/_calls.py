"""Sends each dispatch and combine down the right path: operators, or straight to the C API for views."""

from operator import index
from typing import Literal

from torch import Tensor
from torch.compiler import is_compiling

from ep4j import _borrowed, _borrowed_operators, _owned_operators
from ep4j._arguments import CASTS, LAYOUTS, PROTOCOLS, SCALE_FORMATS, Options, code_of
from ep4j._batch import Batch, Pending
from ep4j._errors import BadCallError, BadConfigError, StateError
from ep4j._layer import Layer
from ep4j._tensors import needs_gradient, with_contiguous_rows

Layout = Literal["token", "expert", "masked"]
Protocol = Literal["auto", "throughput", "low_latency"]
Cast = Literal["fp8", "mxfp8", "nvfp4"]
ScaleFormat = Literal["fp32", "power_of_two", "packed_ue8m0"]

_NO_GRADIENT = "views have no gradient; use them under torch.no_grad(), or dispatch without views to train"


def options(
    lane: int,
    layout: str,
    protocol: str,
    expert_alignment: int,
    cast: str | None,
    scale_format: str,
    column_major_scales: bool,
    sms: int,
) -> Options:
    try:
        lane, expert_alignment, sms = index(lane), index(expert_alignment), index(sms)
    except TypeError:
        raise BadConfigError(
            f"lane, expert_alignment and sms are {lane!r}, {expert_alignment!r} and {sms!r}; they must be integers"
        ) from None
    return Options(
        lane,
        code_of("layout", layout, LAYOUTS),
        code_of("protocol", protocol, PROTOCOLS),
        expert_alignment,
        code_of("cast", cast, CASTS),
        code_of("scale_format", scale_format, SCALE_FORMATS),
        int(column_major_scales),
        sms,
    )


def _refusal(*tensors: Tensor | None) -> str | None:
    """Returns why a call on views cannot take these tensors. Under torch.compile, it raises that reason."""
    if not needs_gradient(*tensors):
        return None
    if is_compiling():
        raise BadCallError(_NO_GRADIENT)
    return _NO_GRADIENT


def dispatch(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    views: bool,
    max_rows: int | None,
    global_ids: bool,
) -> Batch:
    if not views:
        return _owned_operators.dispatch(layer, options, x, ids, weights, scales, global_scale, max_rows, global_ids)
    if max_rows is not None or global_ids:
        raise BadConfigError("views have the lane's capacity and local ids; leave out max_rows and global_ids")
    return _dispatch_views(layer, options, x, ids, weights, scales, global_scale, False)


def _dispatch_views(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    send_only: bool,
) -> Batch:
    refusal = _refusal(x, weights)
    if is_compiling():
        return _borrowed_operators.dispatch(layer, options, x, ids, weights, scales, global_scale, send_only)
    x = with_contiguous_rows(x)
    number = _borrowed.dispatch(layer, options, x, ids, weights, scales, global_scale, send_only, refusal=refusal)
    tensors = _borrowed.views(layer, options, _borrowed.row_format(x, scales))
    return Batch(tensors, layer, options, x.shape[0], None, False, number)


def send_dispatch(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
) -> Pending[Batch]:
    batch = _dispatch_views(layer, options, x, ids, weights, scales, global_scale, True)

    def finish() -> Batch:
        if is_compiling():
            return _borrowed_operators.receive_dispatch(batch, x, scales, ids, weights, global_scale)
        _borrowed.receive(layer._rank, options.lane)
        return batch

    return Pending(finish)


def combine(batch: Batch, outputs: Tensor, weights: Tensor | None, bias: Tensor | None) -> Tensor:
    if batch._handle is not None:
        return _owned_operators.combine(batch, batch._handle, outputs, weights, bias)
    refusal = _refusal(outputs, weights, bias)
    if is_compiling():
        return _borrowed_operators.combine(batch, outputs, weights, bias)
    return _combine_views(batch, outputs, weights, bias, False, refusal)


def send_combine(batch: Batch, outputs: Tensor, weights: Tensor | None, bias: Tensor | None) -> Pending[Tensor]:
    if batch._handle is not None:
        raise BadConfigError("send_combine needs a batch of views; use send_dispatch, or dispatch with views=True")
    refusal = _refusal(outputs, weights, bias)
    if is_compiling():
        return _borrowed_operators.send_combine(batch, outputs, weights, bias)
    result = _combine_views(batch, outputs, weights, bias, True, refusal)

    def finish() -> Tensor:
        _borrowed.receive(batch._layer._rank, batch._options.lane)
        return result

    return Pending(finish)


def _combine_views(
    batch: Batch, outputs: Tensor, weights: Tensor | None, bias: Tensor | None, send_only: bool, refusal: str | None
) -> Tensor:
    layer, options = batch._layer, batch._options
    lane = layer._rank.lane(options.lane)
    if batch._number and (batch._number != lane.batches or not lane.batch_open):
        raise StateError(
            f"rank {layer._rank.rank}: this batch of views has been combined already, or a later call on lane"
            f" {options.lane} has replaced it; combine it once before that call, or use another lane"
        )
    bias = None if bias is None else with_contiguous_rows(bias)
    outputs = with_contiguous_rows(outputs)
    return _borrowed.combine(layer, options, outputs, batch._tokens, weights, bias, send_only, refusal)
