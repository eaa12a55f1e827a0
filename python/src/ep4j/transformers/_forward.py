"""The experts function that ep4j adds to Transformers' registry."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ep4j import StateError
from ep4j.transformers._shard import Shard

IMPLEMENTATION = "ep4j"


# The host waits for the size of each batch, which a compiled graph cannot do.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def experts_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    shard: Shard | None = getattr(module, "ep4j_shard", None)
    if shard is None:
        raise StateError(f'the experts implementation "{IMPLEMENTATION}" needs ep4j.transformers.parallelize(model)')
    _check_not_converted(shard)
    if shard.index == 0:
        _check_data_parallel(shard)
    # The registry's callers skip a choice with the id that follows the last expert's.
    ids = top_k_index.masked_fill(top_k_index == shard.layer.experts, -1)
    shard.model.before_exchange(shard.index)
    return shard.exchange(hidden_states.to(shard.model.dtype), ids, top_k_weights.float()).to(hidden_states.dtype)


def _check_not_converted(shard: Shard) -> None:
    weight, group = shard.module.down_proj, shard.model.group
    if weight.dtype != shard.model.dtype or weight.device != group.device:
        raise StateError(
            f"rank {group.rank}: the experts are {weight.dtype} on {weight.device}, but were parallelized as "
            f"{shard.model.dtype} on {group.device}. Convert the model before parallelize(), or pass the device to it"
        )


def _check_data_parallel(shard: Shard) -> None:
    weight, group = shard.module.down_proj, shard.model.group
    wrapper = DistributedDataParallel._get_active_ddp_module()
    if wrapper is None or group.ranks == 1:
        return
    if any(managed is weight for managed in wrapper._module_parameters):
        raise StateError(
            f"rank {group.rank}: DistributedDataParallel treats the experts as replicas, and may have overwritten them "
            "with rank 0's. Load the model again, and pass the same module to parallelize() and to DDP"
        )
    if weight.requires_grad and torch.is_grad_enabled() and not shard.model.average_gradients:
        raise StateError(
            f"rank {group.rank}: DistributedDataParallel averages gradients over the ranks, but the experts' gradients "
            "would be sums. Pass average_gradients=True to parallelize()"
        )


ALL_EXPERTS_FUNCTIONS.register(IMPLEMENTATION, experts_forward)
