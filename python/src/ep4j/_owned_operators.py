"""The torch.library operators of batches in ordinary tensors, with their gradients.

An operator names its layer by a key, and takes the dispatch's options as a list. The backward pass of a combine is a
replay of the dispatch, and the backward pass of a dispatch is an unweighted combine.
"""

from typing import Any

import torch
from torch import Tensor

from ep4j import _layer, _owned
from ep4j._arguments import MASKED, TOKEN, Options
from ep4j._batch import Batch, BatchTensors
from ep4j._layer import Layer
from ep4j._operators import define
from ep4j._tensors import needs_gradient, with_contiguous_rows


def _placeholders(x: Tensor, tensors: list[Tensor | None]) -> tuple[Tensor, ...]:
    """An operator cannot return None, so it returns a scalar for each tensor that the batch lacks."""
    return tuple(x.new_empty((), dtype=torch.uint8) if tensor is None else tensor for tensor in tensors)


def _dispatch(
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    layer: str,
    options: list[int],
    max_rows: int | None,
    global_ids: bool,
) -> tuple[Tensor, ...]:
    x = with_contiguous_rows(x)
    found = _layer.find(layer)
    return _placeholders(
        x, _owned.dispatch(found, Options(*options), x, ids, weights, scales, global_scale, max_rows, global_ids)
    )


def _fake_dispatch(
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None,
    scales: Tensor | None,
    global_scale: Tensor | None,
    layer: str,
    options: list[int],
    max_rows: int | None,
    global_ids: bool,
) -> tuple[Tensor, ...]:
    found, parsed = _layer.find(layer), Options(*options)
    rows: Any = max_rows
    handle_bytes: Any = found._rank.handle_bytes
    if max_rows is None and parsed.layout != MASKED:
        context = torch.library.get_ctx()
        rows, handle_bytes = context.new_dynamic_size(), context.new_dynamic_size()
    tensors = _owned.allocate(found, parsed, x, ids, scales, rows, torch.empty)
    return _placeholders(x, [*tensors, x.new_empty(handle_bytes, dtype=torch.uint8)])


def _save_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, _, weights, _, _, ctx.layer, ctx.options, _, _ = inputs
    batch = BatchTensors._make(output)
    ctx.tokens, ctx.types = x.shape[0], (x.dtype, None if weights is None else weights.dtype)
    ctx.shapes = batch.rows.shape, batch.weights.shape
    # save_for_backward would let offloading hooks move the handle, and ep4j knows a handle by its address.
    ctx.handle = output[-1]
    ctx.mark_non_differentiable(batch.scales)
    ctx.set_materialize_grads(False)


def _dispatch_backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    given = BatchTensors._make(gradients)
    output_type = _layer.find(ctx.layer)._rank.output_type
    d_rows: Tensor | None = given.rows
    d_row_weights: Tensor | None = given.weights
    if d_rows is None:
        d_rows = ctx.handle.new_zeros(ctx.shapes[0], dtype=output_type)
    if d_row_weights is None:
        d_row_weights = ctx.handle.new_zeros(ctx.shapes[1], dtype=torch.float32)
    d_x, d_weights = _combine_gradients_op(
        d_rows.to(output_type), d_row_weights, ctx.handle, ctx.tokens, ctx.layer, ctx.options
    )
    x_type, weights_type = ctx.types
    return d_x.to(x_type), None, None if weights_type is None else d_weights.to(weights_type), *[None] * 6


def _combine(
    outputs: Tensor,
    row_weights: Tensor,
    handle: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    tokens: int,
    layer: str,
    options: list[int],
    exact: bool,
) -> Tensor:
    """The handle holds the weights. `row_weights` is an argument for its gradient, and so that the backward pass of the
    dispatch runs even on a rank whose outputs do not depend on its rows."""
    bias = None if bias is None else with_contiguous_rows(bias)
    outputs = with_contiguous_rows(outputs)
    return _owned.combine(_layer.find(layer), Options(*options), outputs, handle, tokens, weights, bias)


def _fake_combine(
    outputs: Tensor,
    row_weights: Tensor,
    handle: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    tokens: int,
    layer: str,
    options: list[int],
    exact: bool,
) -> Tensor:
    return outputs.new_empty(tokens, outputs.shape[-1])


def _save_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    outputs, row_weights, ctx.handle, _, bias, _, ctx.layer, ctx.options, ctx.exact = inputs
    ctx.has_bias = bias is not None
    needs_outputs = row_weights.requires_grad and Options(*ctx.options).layout != TOKEN
    # Something is saved in every layout, so that checkpointing recomputes the same calls at this point on all ranks.
    ctx.save_for_backward(row_weights, outputs if needs_outputs else None)


def _combine_backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
    row_weights, outputs = ctx.saved_tensors
    options = Options(*ctx.options).without_cast()
    d_outputs = _replay_op(d_result, ctx.handle, row_weights, ctx.layer, list(options), ctx.exact)
    d_row_weights = None if outputs is None else (d_outputs * outputs).sum(-1, dtype=torch.float32)
    if options.layout != TOKEN:
        d_outputs.mul_(row_weights.unsqueeze(-1))
    return d_outputs, d_row_weights, None, None, d_result if ctx.has_bias else None, *[None] * 4


def _replay(x: Tensor, handle: Tensor, row_weights: Tensor, layer: str, options: list[int], exact: bool) -> Tensor:
    x = with_contiguous_rows(x)
    return _owned.replay(_layer.find(layer), Options(*options), x, handle, row_weights.shape[0], exact)


def _fake_replay(x: Tensor, handle: Tensor, row_weights: Tensor, layer: str, options: list[int], exact: bool) -> Tensor:
    rows = row_weights.shape if Options(*options).layout == MASKED else row_weights.shape[:1]
    return x.new_empty(*rows, x.shape[1])


def _combine_gradients(
    d_rows: Tensor, d_row_weights: Tensor, handle: Tensor, tokens: int, layer: str, options: list[int]
) -> tuple[Tensor, Tensor]:
    found = _layer.find(layer)
    d_weights = d_row_weights.new_empty(tokens, found.top_k)
    gradients = d_weights, d_row_weights.contiguous()
    d_rows = with_contiguous_rows(d_rows)
    return _owned.combine(
        found, Options(*options), d_rows, handle, tokens, gradients=gradients, unweighted=True
    ), d_weights


def _fake_combine_gradients(
    d_rows: Tensor, d_row_weights: Tensor, handle: Tensor, tokens: int, layer: str, options: list[int]
) -> tuple[Tensor, Tensor]:
    return d_rows.new_empty(tokens, d_rows.shape[-1]), d_row_weights.new_empty(tokens, _layer.find(layer).top_k)


def _no_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise NotImplementedError("ep4j's dispatch and combine have no second derivative")


_dispatch_op = define(
    "dispatch(Tensor x, Tensor ids, Tensor? weights, Tensor? scales, Tensor? global_scale, str layer, int[] options,"
    f" SymInt? max_rows, bool global_ids) -> ({', '.join(['Tensor'] * 10)})",
    _dispatch,
    _fake_dispatch,
    _dispatch_backward,
    _save_dispatch,
)
_combine_op = define(
    "combine(Tensor outputs, Tensor row_weights, Tensor handle, Tensor? weights, Tensor? bias, SymInt tokens,"
    " str layer, int[] options, bool exact) -> Tensor",
    _combine,
    _fake_combine,
    _combine_backward,
    _save_combine,
)
_replay_op = define(
    "replay(Tensor x, Tensor handle, Tensor row_weights, str layer, int[] options, bool exact) -> Tensor",
    _replay,
    _fake_replay,
    _no_second_derivative,
)
_combine_gradients_op = define(
    "combine_gradients(Tensor d_rows, Tensor d_row_weights, Tensor handle, SymInt tokens, str layer, int[] options)"
    " -> (Tensor, Tensor)",
    _combine_gradients,
    _fake_combine_gradients,
    _no_second_derivative,
)


def _not_for_operators(required: dict[str, object], optional: dict[str, object]) -> str | None:
    """Names an argument that would keep PyTorch from calling the operator, while the other ranks wait in it."""
    for name, value in (required | {name: value for name, value in optional.items() if value is not None}).items():
        if not isinstance(value, Tensor):
            return f"{name} is {type(value).__name__}; pass a tensor"
        if value.is_meta:
            return f"{name} is on the meta device; pass a tensor on the group's device"
    return None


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
) -> Batch:
    refusal = _not_for_operators(
        {"x": x, "topk_ids": ids}, {"topk_weights": weights, "scales": scales, "global_scale": global_scale}
    )
    if refusal is None and (options.cast or x.dtype.itemsize == 1) and needs_gradient(x, weights):
        refusal = "quantized rows have no gradient; dispatch them under torch.no_grad(), or detach them"
    if refusal is not None:
        _owned.reject_dispatch(layer, options, refusal)
    *tensors, handle = _dispatch_op(
        x, ids, weights, scales, global_scale, layer._key, list(options), max_rows, global_ids
    )
    present: list[Any] = [tensor if tensor.dim() else None for tensor in tensors]
    return Batch(BatchTensors(*present), layer, options, x.shape[0], handle, exact=max_rows is None)


def combine(batch: Batch, handle: Tensor, outputs: Tensor, weights: Tensor | None, bias: Tensor | None) -> Tensor:
    layer, options, row_weights = batch._layer, batch._options, batch._tensors.weights
    refusal = _not_for_operators({"outputs": outputs}, {"weights": weights, "bias": bias})
    if refusal is None and weights is not None and needs_gradient(weights, outputs, row_weights, bias):
        refusal = "weights at combine have no gradient; pass them to dispatch to train"
    if refusal is not None:
        _owned.reject_combine(layer, options, handle, refusal)
    result: Tensor = _combine_op(
        outputs, row_weights, handle, weights, bias, batch._tokens, layer._key, list(options), batch._exact
    )
    return result
