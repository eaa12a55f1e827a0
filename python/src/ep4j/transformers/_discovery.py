"""Finds a model's experts modules, and rejects the models that ep4j cannot serve. Nothing here changes the model."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import nn
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ep4j import BadConfigError

DTYPES = (torch.bfloat16, torch.float16, torch.float32)
TOP_K_SETTINGS = ("num_experts_per_tok", "top_k_experts", "moe_topk")


@dataclass(frozen=True)
class ExpertsModule:
    """A module that holds one layer's experts. The first dimension of each of its parameters is the expert."""

    name: str
    module: Any
    experts: int
    top_k: int
    hidden: int


def reject(model: nn.Module, problem: str) -> NoReturn:
    raise BadConfigError(f"cannot parallelize {type(model).__name__}: {problem}")


def up_projection(module: Any) -> str:
    return "gate_up_proj" if module.has_gate else "up_proj"


def find_experts(model: nn.Module, top_k: int | None) -> list[ExpertsModule]:
    """Returns the experts modules, in the model's order. A top_k replaces the one that the model states."""
    if any(hasattr(module, "ep4j_shard") for module in model.modules()):
        reject(model, "its experts are already spread over the ranks")
    found = [_describe(model, name, module, top_k) for name, module in model.named_modules() if _uses_registry(module)]
    if not found:
        reject(
            model,
            "none of its modules uses Transformers' experts registry. ep4j serves MoE models whose experts class has "
            "the decorator use_experts_implementation. If the experts are quantized, load them dequantized",
        )
    kinds = {f"{weight.dtype} on {weight.device}" for each in found for weight in each.module.parameters()}
    if len(kinds) > 1:
        reject(model, f"its experts are {' and '.join(sorted(kinds))}. Give them all one dtype and one device")
    return found


def _uses_registry(module: nn.Module) -> bool:
    # The decorator leaves no mark on a class, except that the forward method which it writes refers to the registry.
    cells = getattr(type(module).forward, "__closure__", None) or ()
    return hasattr(module, "has_gate") and any(cell.cell_contents is ALL_EXPERTS_FUNCTIONS for cell in cells)


def _describe(model: nn.Module, name: str, module: Any, top_k: int | None) -> ExpertsModule:
    parent = model.get_submodule(name.rpartition(".")[0])
    if "forward" in vars(module) or "forward" in vars(parent):
        reject(
            model,
            f"another library has replaced the forward method of {name} or of its parent. "
            "Load the model without tensor parallelism, offloading and Hub kernels",
        )

    expected = {up_projection(module), "down_proj"}
    if module.has_bias:
        expected |= {f"{weight}_bias" for weight in expected}
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    if set(tensors) != expected:
        reject(
            model,
            f"{name} holds {', '.join(sorted(tensors))}, but ep4j can run only {', '.join(sorted(expected))}. "
            "Load the experts dequantized, and merge any adapters into them",
        )
    for key, tensor in tensors.items():
        if type(tensor) is not nn.Parameter or tensor.dtype not in DTYPES:
            reject(
                model,
                f"{name}.{key} is a {type(tensor).__name__} of {tensor.dtype}. "
                "The experts must be ordinary parameters in BF16, FP16 or FP32, neither quantized nor sharded",
            )

    top_k = top_k or _stated_top_k(parent, module.config)
    if not top_k:
        reject(model, f"it does not state how many experts of {name} a token chooses. Pass top_k")
    shape = module.down_proj.shape
    return ExpertsModule(name, module, experts=shape[0], top_k=top_k, hidden=shape[2 if module.is_transposed else 1])


def _stated_top_k(parent: nn.Module, config: Any) -> int:
    """The registry does not know top-k, so this asks the router, which is the parent or a sibling, and the config."""
    values = [getattr(module, "top_k", None) for module in (parent, *parent.children())]
    values += [getattr(config, setting, None) for setting in TOP_K_SETTINGS]
    return next((value for value in values if isinstance(value, int)), 0)
