"""What a training loop needs because ranks hold different experts."""

import torch
from torch import Tensor, nn

from ep4j.transformers._shard import sharded_model, sharded_modules


def expert_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Returns the parameters that hold this rank's experts, by name. All others are the same on every rank."""
    return {
        name: parameter
        for prefix, module in sharded_modules(model).items()
        for name, parameter in module.named_parameters(prefix)
    }


def clip_grad_norm_(model: nn.Module, max_norm: float) -> Tensor:
    """Clips the gradients by the 2-norm of the whole model's, and returns that norm. Every rank calls it.

    The gradients outside the experts must already be the same on all ranks. PyTorch's function of this name would find
    another norm on each rank, and the ranks' copies of those parameters would drift apart.
    """
    group = sharded_model(model).group
    experts = set(expert_parameters(model).values())
    # Rank 0 alone counts the parameters that every rank has.
    counted = [parameter for parameter in model.parameters() if parameter in experts or group.rank == 0]
    squares = torch.zeros(1, dtype=torch.float32, device=group.device)
    for parameter in counted:
        if parameter.grad is not None:
            squares += torch.linalg.vector_norm(parameter.grad, dtype=torch.float32).square().to(group.device)
    norm: Tensor = group.all_reduce(squares).sqrt()[0]
    torch.nn.utils.clip_grads_with_norm_(model.parameters(), max_norm, norm)
    return norm
