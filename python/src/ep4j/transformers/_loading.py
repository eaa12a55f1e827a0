"""Loads a checkpoint without reading the other ranks' experts.

Transformers' own loader does the work, with its rules for each model's checkpoint names and formats. It gets a model
whose experts are already cut to this rank's, and a view of the checkpoint that is cut in the same way.
"""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.core_model_loading import WeightConverter, WeightRenaming, dot_natural_key, rename_source_key
from transformers.modeling_utils import load_state_dict

from ep4j import BadConfigError
from ep4j.transformers._discovery import ExpertsModule, find_experts, reject
from ep4j.transformers._parallelize import drop_other_experts, install, open_group
from ep4j.transformers._shard import Shard, ShardedModel, together

PLACING_OPTIONS = {
    "device_map",
    "device_mesh",
    "distributed_config",
    "tp_plan",
    "tp_size",
    "use_kernels",
    "kernel_config",
}
HUB_OPTIONS = {"cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token", "trust_remote_code"}


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    model_class: Any = AutoModelForCausalLM,
    device: torch.device | str | int | None = None,
    options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Any:
    """Loads a model as parallelize() would leave it, but never holds another rank's experts. Every rank calls it.

    Args:
        name_or_path: The checkpoint, as Transformers' from_pretrained() takes it.
        model_class: A model class or an auto class of Transformers.
        device: Where to put the model. The default is PyTorch's current GPU, or the CPU if there is no GPU.
        options: Keywords for parallelize(), such as average_gradients, process_group and config.
        kwargs: Keywords for Transformers' from_pretrained(), such as dtype.
    """
    if given := sorted(name for name in PLACING_OPTIONS if kwargs.get(name)):
        raise BadConfigError(
            f"ep4j places and runs the experts itself, so leave out {' and '.join(given)}; pass device"
        )
    base = _concrete_class(model_class, name_or_path, kwargs)
    group_options = dict(options or {})
    top_k, average_gradients = group_options.pop("top_k", None), group_options.pop("average_gradients", False)
    opened: list[ShardedModel] = []

    with ExitStack() as on_failure:
        with ExitStack() as loading:

            def load(model: Any, state: Any, files: list[str], load_config: Any) -> Any:
                model.__class__ = base
                found = find_experts(model, top_k)
                sharded = open_group(model, found, device, average_gradients, group_options)
                opened.append(sharded)
                on_failure.callback(sharded.group.close)
                loading.enter_context(together(sharded.group, "load the model"))
                drop_other_experts(sharded)
                load_config = dataclasses.replace(load_config, device_map={"": sharded.group.device})
                return _load_own_part(model, found, sharded, state or _open(files, loading), load_config)

            # from_pretrained() calls this method of its class between building an empty model and filling it. It also
            # looks up a class's features by the class's name and module.
            members = {"_load_pretrained_model": staticmethod(load), "__module__": base.__module__}
            loader: Any = type(base.__name__, (base,), members)
            result = loader.from_pretrained(name_or_path, **kwargs)
            model = result[0] if isinstance(result, tuple) else result
            model.to(opened[0].group.device)
        install(model, opened[0])
        on_failure.pop_all()
    return result


def _concrete_class(model_class: Any, name_or_path: str | os.PathLike[str], kwargs: dict[str, Any]) -> Any:
    if issubclass(model_class, PreTrainedModel):
        return model_class
    hub = {name: value for name, value in kwargs.items() if name in HUB_OPTIONS}
    config = kwargs.get("config")
    if not isinstance(config, PreTrainedConfig):
        config = AutoConfig.from_pretrained(config or name_or_path, **hub)
    with torch.device("meta"):
        return type(model_class.from_config(config, trust_remote_code=hub.get("trust_remote_code")))


def _open(files: list[str], stack: ExitStack) -> dict[str, Any]:
    """Maps the files, and returns their tensors unread."""
    tensors: dict[str, Any] = {}
    for file in files:
        if file.endswith(".safetensors"):
            opened = stack.enter_context(safe_open(file, framework="pt"))
            tensors.update({key: opened.get_slice(key) for key in opened.keys()})  # noqa: SIM118
        else:
            tensors.update(load_state_dict(file))
    return tensors


def _load_own_part(
    model: Any, found: list[ExpertsModule], sharded: ShardedModel, tensors: dict[str, Any], load_config: Any
) -> Any:
    shards = {
        key: shard
        for each, shard in zip(found, sharded.shards, strict=True)
        for key, _ in each.module.named_parameters(each.name)
    }
    own = _own_tensors(model, shards, tensors, load_config.weight_mapping)
    report, offloaded = type(model)._load_pretrained_model(model, own, None, load_config)
    for key, shard in shards.items():
        if not shard.layer.local_experts:
            # The loader cannot stack no tensors, so it has not seen these.
            prefix, _, name = key.rpartition(".")
            empty = torch.empty_like(model.get_parameter(key), device=sharded.group.device)
            setattr(model.get_submodule(prefix), name, nn.Parameter(empty))
            report.missing_keys.discard(key)
    return report, offloaded


def _own_tensors(model: Any, shards: dict[str, Shard], tensors: dict[str, Any], rules: list[Any]) -> dict[str, Any]:
    """Returns the checkpoint's tensors without the other ranks' experts."""
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    targets_of = {pattern: len(rule.target_patterns) for rule in converters for pattern in rule.source_patterns}
    expected = model.state_dict()

    own: dict[str, Any] = {}
    sources: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for key in sorted(tensors, key=dot_natural_key):
        target, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, expected)
        if target not in expected and key in expected:
            target, pattern = key, None
        if target in shards:
            sources[target, pattern].append(key)
        else:
            own[key] = tensors[key]

    for (target, pattern), keys in sources.items():
        shard, first = shards[target], tensors[keys[0]]
        experts = shard.layer.experts
        shape = list(first.shape if isinstance(first, Tensor) else first.get_shape())
        # One list of tensors may fill several modules, one after another.
        modules = targets_of[pattern] if pattern else 1
        if len(keys) == 1 and len(shape) >= expected[target].dim() and shape[0] == experts:
            if shard.layer.local_experts:
                own[keys[0]] = _UnreadPart(first, shard.owned)
        elif len(keys) == experts * modules:
            for start in range(0, len(keys), experts):
                own.update({key: tensors[key] for key in keys[start : start + experts][shard.owned]})
        else:
            reject(
                model,
                f"{target} has {experts} experts, but the checkpoint has {len(keys)} tensors for it, such as "
                f"{keys[0]} of shape {shape}. Check that the checkpoint is complete, and that it matches the config",
            )
    return own


@dataclasses.dataclass(frozen=True)
class _UnreadPart:
    """This rank's range of a tensor that holds all experts. The loader reads it by indexing."""

    whole: Any
    owned: slice

    def __getitem__(self, index: Any) -> Tensor:
        # The slice of a mapped file is a view of the whole tensor, which the copy lets go of.
        part: Tensor = self.whole[self.owned][index].clone()
        return part

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)
