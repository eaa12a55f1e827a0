"""Changes a model in place so that this rank keeps only its own experts."""

import copy
import functools
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel

from ep4j import ExpertGroup
from ep4j.transformers import _saving
from ep4j.transformers._discovery import ExpertsModule, find_experts, reject
from ep4j.transformers._forward import IMPLEMENTATION
from ep4j.transformers._gradients import expert_parameters
from ep4j.transformers._shard import ShardedModel, sharded_model, sharded_modules

Model = TypeVar("Model", bound=nn.Module)

# This sizes the group's window. A longer prompt passes through the window in rounds.
DEFAULT_MAX_TOKENS = 1024


def parallelize(
    model: Model, *, device: torch.device | str | int | None = None, average_gradients: bool = False, **options: Any
) -> Model:
    """Spreads a model's experts over the ranks, in place, and returns the model. Every rank calls it.

    Each rank then passes its own inputs to the model. All ranks must make the same number of forward passes, backward
    passes and calls of generate(), except inside join(). The group becomes model.expert_group.

    Args:
        model: A Transformers model whose experts use the experts registry, with the same weights on every rank.
        device: Where to move the model once the other ranks' experts are gone. By default the model stays where it is.
        average_gradients: Whether an expert's gradient is that of the mean of the ranks' losses, as under
            DistributedDataParallel, and not of their sum.
        options: Keywords for ExpertGroup, such as process_group, config and max_tokens.

    Raises:
        BadConfigError: ep4j cannot serve the model, which is left unchanged.
    """
    found = find_experts(model, options.pop("top_k", None))
    if found[0].module.down_proj.is_meta:
        reject(model, "its experts have no values. Load it with ep4j.transformers.from_pretrained")
    sharded = open_group(
        model, found, found[0].module.down_proj.device if device is None else device, average_gradients, options
    )
    drop_other_experts(sharded)
    if device is not None:
        model.to(sharded.group.device)
    install(model, sharded)
    return model


def join(model: nn.Module) -> AbstractContextManager[None]:
    """Lets each rank make its own number of forward passes and calls of generate(), or none. Every rank enters it.

    The block computes no gradients. A rank that reaches its end runs its experts for the other ranks, until all have.
    """
    return sharded_model(model).join()


def open_group(
    model: nn.Module,
    found: list[ExpertsModule],
    device: torch.device | str | int | None,
    average_gradients: bool,
    options: dict[str, Any],
) -> ShardedModel:
    """Opens one group for all experts modules. It does not change the model."""
    from_model: dict[str, Any] = {
        "experts": max(each.experts for each in found),
        "top_k": max(each.top_k for each in found),
        "hidden": max(each.hidden for each in found),
        "dtype": found[0].module.down_proj.dtype,
    }
    if given := sorted(from_model.keys() & options.keys()):
        reject(model, f"the model decides {' and '.join(given)}, so leave that out of the options")
    options = {"max_tokens": DEFAULT_MAX_TOKENS, "row_types": [from_model["dtype"]], "layouts": ["expert"], **options}
    group = ExpertGroup(device=device, **options, **from_model)
    try:
        return ShardedModel(group, found, average_gradients)
    except BaseException:
        group.close()
        raise


def drop_other_experts(sharded: ShardedModel) -> None:
    # Parameters that several modules share stay shared. Only ids are kept, so that each whole tensor is freed at once.
    ids = [{name: id(whole) for name, whole in shard.module.named_parameters()} for shard in sharded.shards]
    parts: dict[int, nn.Parameter] = {}
    for shard, names in zip(sharded.shards, ids, strict=True):
        for name, key in names.items():
            if key not in parts:
                whole = getattr(shard.module, name)
                part = whole.detach()[shard.owned].clone(memory_format=torch.contiguous_format)
                parts[key] = nn.Parameter(part, whole.requires_grad)
            setattr(shard.module, name, parts[key])


def install(model: Any, sharded: ShardedModel) -> None:
    for shard in sharded.shards:
        module = shard.module
        module.ep4j_shard = shard
        # With a config of its own, the module is out of reach of set_experts_implementation(). Any other
        # implementation would take this rank's experts for all of them.
        module.config = copy.copy(module.config)
        module.config._experts_implementation_internal = IMPLEMENTATION
        if sharded.group.ranks > 1:
            _saving.mark_state_dict(module)

    for part in model.modules():
        if (part is model or isinstance(part, PreTrainedModel)) and sharded_modules(part):
            _install_on_model(part, sharded)


def _install_on_model(model: Any, sharded: ShardedModel) -> None:
    model.expert_group = sharded.group
    ignored = vars(model).get("_ddp_params_and_buffers_to_ignore", ())
    model._ddp_params_and_buffers_to_ignore = [*ignored, *expert_parameters(model)]
    if hasattr(model, "generate"):
        model.generate = sharded.join()(model.generate)
    if save := getattr(model, "save_pretrained", None):
        model.save_pretrained = functools.wraps(save)(functools.partial(_saving.save_pretrained, model, save))
