"""Runs this rank's experts on the rows that a dispatch has brought."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ep4j import Batch
from ep4j.transformers._discovery import up_projection


def run_experts(module: Any, batch: Batch, gradient_scale: float) -> Tensor:
    """Returns an output for each row of a batch in layout "expert"."""
    rows = batch.rows
    if not len(rows):
        # The outputs depend on the weights, so that they require gradients if the other ranks' outputs do.
        return rows + torch.stack([weight[:0].sum() for weight in module.parameters()]).sum()

    device = rows.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else rows.dtype

    def parameter(name: str) -> Tensor:
        value: Tensor = getattr(module, name)
        if gradient_scale != 1 and value.requires_grad and torch.is_grad_enabled():
            value = value.view_as(value)
            value.register_hook(lambda gradient: gradient * gradient_scale)
        return value.to(dtype)

    counts = None if _can_group(module, dtype) else batch.expert_counts.tolist()

    def project(inputs: Tensor, name: str) -> Tensor:
        inputs = inputs.to(dtype)
        weights = parameter(name) if module.is_transposed else parameter(name).mT
        if counts is None:
            outputs = functional.grouped_mm(inputs.contiguous(), weights, offs=batch.expert_ends)
        else:
            outputs = torch.cat([part @ weight for part, weight in zip(inputs.split(counts), weights, strict=True)])
        return outputs + parameter(f"{name}_bias")[batch.expert_ids] if module.has_bias else outputs

    activate = module._apply_gate if module.has_gate else module.act_fn
    return project(activate(project(rows, up_projection(module))), "down_proj").to(rows.dtype)


def _can_group(module: Any, dtype: torch.dtype) -> bool:
    """grouped_mm needs every row of its operands to start at a multiple of 16 bytes, and an Ampere or later GPU."""
    if module.down_proj.is_cuda and torch.cuda.get_device_capability(module.down_proj.device) < (8, 0):
        return False
    return all(
        weight.is_contiguous()
        and all(size % 16 == 0 for size in (weight.data_ptr(), *(n * dtype.itemsize for n in weight.shape[1:])))
        for weight in (getattr(module, up_projection(module)), module.down_proj)
    )
