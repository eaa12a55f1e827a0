"""State dicts and save_pretrained(), for a model of which each rank holds a part."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ep4j import ExpertGroup
from ep4j.transformers._shard import Shard, sharded_modules, together


def _key_of_part(key: str, shard: Shard) -> str:
    return f"{key}[{shard.owned.start}:{shard.owned.stop}]"


def mark_state_dict(module: nn.Module) -> None:
    """Adds the range of experts to the module's keys, so that a rank's state dict cannot pass for another's."""
    module.register_state_dict_post_hook(_add_ranges)
    module.register_load_state_dict_pre_hook(_take_own_part)


def _add_ranges(module: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key, _parameter in module.named_parameters(prefix.removesuffix(".")):
        state[_key_of_part(key, module.ep4j_shard)] = state.pop(key)


def _take_own_part(module: Any, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    shard: Shard = module.ep4j_shard
    errors: list[str] = rest[-1]
    for key, _parameter in module.named_parameters(prefix.removesuffix(".")):
        if _key_of_part(key, shard) in state:
            state[key] = state.pop(_key_of_part(key, shard))
        elif key in state and state[key].shape[:1] == (shard.layer.experts,):
            state[key] = state[key][shard.owned].clone()
        elif key in state:
            errors.append(
                f"{key} has the shape {list(state.pop(key).shape)}, but the model has {shard.layer.experts} experts"
            )


def save_pretrained(model: Any, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Gathers the experts in rank 0's host memory, and has that rank write the whole model."""
    group: ExpertGroup = model.expert_group
    call = inspect.signature(original).bind(*args, **kwargs)
    given = call.arguments.get("state_dict")
    state = dict(model.state_dict() if given is None else given)
    gathered: dict[nn.Parameter, Tensor] = {}
    for prefix, module in sharded_modules(model).items():
        for key, parameter in module.named_parameters(prefix):
            part = state.pop(_key_of_part(key, module.ep4j_shard), None)
            if part is not None:
                if parameter not in gathered:
                    gathered[parameter] = _gather(module.ep4j_shard, part)
                state[key] = gathered[parameter]
    gathered.clear()
    call.arguments["state_dict"] = state
    with together(group, "save the model"):
        if group.rank == 0:
            original(*call.args, **call.kwargs)


def _gather(shard: Shard, part: Tensor) -> Tensor:
    """Returns all experts on rank 0, and none elsewhere. They travel one at a time, so a GPU needs little room."""
    group = shard.model.group
    whole = torch.empty(shard.layer.experts if group.rank == 0 else 0, *part.shape[1:], dtype=part.dtype, device="cpu")
    for sender, experts in enumerate(shard.layer.placement()):
        counts = [[0] * group.ranks for _ in range(group.ranks)]
        counts[sender][0] = 1
        for slot, expert in enumerate(experts):
            sent = part[slot : slot + 1] if sender == group.rank else part[:0]
            whole[expert : expert + 1] = group.all_to_all(sent.to(group.device), counts)
    group.check()
    return whole
