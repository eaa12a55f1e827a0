"""The torch.library operators of batches that are views. Only torch.compile needs them.

The compiler takes an operator's results for new memory, and reuses that memory for other tensors. The views therefore
enter a graph as inputs, which each of these operators declares that it changes. That also keeps the calls in order.
"""

import operator

import torch
from torch import Tensor

from ep4j import _borrowed, _layer
from ep4j._arguments import Options
from ep4j._batch import Batch, BatchTensors, Pending
from ep4j._layer import Layer
from ep4j._operators import define
from ep4j._tensors import with_contiguous_rows


def _name_views(
    layer: str,
    options: tuple[int, ...],
    row_type: torch.dtype,
    width: int,
    scale_type: torch.dtype | None,
    scale_width: int,
) -> str:
    """Runs during tracing, and returns the name under which the traced code finds the views."""
    found = _layer.find(layer)
    views = _borrowed.views(found, Options(*options), (row_type, width, scale_type, scale_width))
    for view in _changed(views):
        # CUDA graphs may then use these inputs where they are.
        torch._dynamo.mark_static_address(view, guard=False)
    name = f"views_{id(views)}"
    setattr(found._rank.traced_views, name, views)
    return name


# This is all that torch.compiler.assume_constant_result does, but that function imports the compiler.
vars(_name_views)["_dynamo_marked_constant"] = True


def _changed(views: BatchTensors) -> list[Tensor]:
    return [view for view in views[:-1] if view is not None]


def _copy_to_inputs(given: list[Tensor], layer: Layer, options: Options, x: Tensor, scales: Tensor | None) -> None:
    """The compiler may pass copies in place of the views, as its backend aot_eager always does."""
    views = _changed(_borrowed.views(layer, options, _borrowed.row_format(x, scales)))
    for tensor, view in zip(given, views, strict=True):
        if tensor.data_ptr() != view.data_ptr():
            tensor.copy_(view)


def _dispatch(
    views: list[Tensor],
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    layer: str,
    options: list[int],
    send_only: bool,
) -> None:
    found, parsed = _layer.find(layer), Options(*options)
    _borrowed.dispatch(found, parsed, with_contiguous_rows(x), ids, weights, scales, global_scale, send_only)
    if not send_only:
        _copy_to_inputs(views, found, parsed, x, scales)


def _receive_dispatch(
    views: list[Tensor], x: Tensor, scales: Tensor | None, others: list[Tensor], layer: str, options: list[int]
) -> None:
    """The arguments of the send half are arguments here too, so that the compiler does not reuse their memory."""
    found, parsed = _layer.find(layer), Options(*options)
    _borrowed.receive(found._rank, parsed.lane)
    _copy_to_inputs(views, found, parsed, x, scales)


def _combine(
    views: list[Tensor],
    outputs: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    tokens: int,
    layer: str,
    options: list[int],
    send_only: bool = False,
) -> Tensor:
    outputs = with_contiguous_rows(outputs)
    bias = None if bias is None else with_contiguous_rows(bias)
    return _borrowed.combine(_layer.find(layer), Options(*options), outputs, tokens, weights, bias, send_only)


def _send_combine(
    views: list[Tensor],
    outputs: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    tokens: int,
    layer: str,
    options: list[int],
) -> None:
    _combine(views, outputs, weights, bias, tokens, layer, options, send_only=True)


def _receive_combine(
    views: list[Tensor],
    outputs: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    tokens: int,
    layer: str,
    options: list[int],
) -> Tensor | None:
    return _borrowed.receive(_layer.find(layer)._rank, Options(*options).lane)


def _fake_combine(
    views: list[Tensor],
    outputs: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    tokens: int,
    layer: str,
    options: list[int],
) -> Tensor:
    return outputs.new_empty(tokens, outputs.shape[-1])


_COMBINE = (
    "(Tensor(a!)[] views, Tensor outputs, Tensor? weights, Tensor? bias, SymInt tokens, str layer, int[] options)"
)
_dispatch_op = define(
    "borrowed_dispatch(Tensor(a!)[] views, Tensor x, Tensor ids, Tensor? weights, Tensor? scales, Tensor? global_scale,"
    " str layer, int[] options, bool send_only) -> ()",
    _dispatch,
)
_receive_dispatch_op = define(
    "receive_dispatch(Tensor(a!)[] views, Tensor x, Tensor? scales, Tensor[] others, str layer, int[] options) -> ()",
    _receive_dispatch,
)
_combine_op = define(f"borrowed_combine{_COMBINE} -> Tensor", _combine, _fake_combine)
_send_combine_op = define(f"send_combine{_COMBINE} -> ()", _send_combine)
_receive_combine_op = define(f"receive_combine{_COMBINE} -> Tensor", _receive_combine, _fake_combine)


def dispatch(
    layer: Layer,
    options: Options,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    send_only: bool = False,
) -> Batch:
    row_type, width, scale_type, scale_width = _borrowed.row_format(x, scales)
    # operator.index makes the graph specific to a width that would otherwise be symbolic.
    name = _name_views(
        layer._key, tuple(options), row_type, operator.index(width), scale_type, operator.index(scale_width)
    )
    views: BatchTensors = getattr(layer._rank.traced_views, name)
    _dispatch_op(_changed(views), x, ids, weights, scales, global_scale, layer._key, list(options), send_only)
    return Batch(views, layer, options, x.shape[0])


def receive_dispatch(batch: Batch, x: Tensor, scales: Tensor | None, *others: Tensor | None) -> Batch:
    present = [tensor for tensor in others if tensor is not None]
    _receive_dispatch_op(_changed(batch._tensors), x, scales, present, batch._layer._key, list(batch._options))
    return batch


def _combine_arguments(batch: Batch, outputs: Tensor, weights: Tensor | None, bias: Tensor | None) -> list[object]:
    return [_changed(batch._tensors), outputs, weights, bias, batch._tokens, batch._layer._key, list(batch._options)]


def combine(batch: Batch, outputs: Tensor, weights: Tensor | None, bias: Tensor | None) -> Tensor:
    result: Tensor = _combine_op(*_combine_arguments(batch, outputs, weights, bias))
    return result


def send_combine(batch: Batch, outputs: Tensor, weights: Tensor | None, bias: Tensor | None) -> Pending[Tensor]:
    arguments = _combine_arguments(batch, outputs, weights, bias)
    _send_combine_op(*arguments)
    return Pending(lambda: _receive_combine_op(*arguments))
