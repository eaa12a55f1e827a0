"""A small MoE layer, written once on ep4j and once densely."""

from typing import NamedTuple

import torch
import torch.distributed as dist

import ep4j

EXPERTS, TOP_K, HIDDEN, MAX_TOKENS = 8, 3, 64, 16
# The spec's fields for the low-latency protocol and every layout.
DECODE = {"max_decode_tokens": MAX_TOKENS, "layouts": ["token", "expert", "masked"]}
# Each of three ranks' tokens.
TOKENS = (MAX_TOKENS, 0, 5)


def open_group(device, config, **keywords):
    spec = {"experts": EXPERTS, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": MAX_TOKENS, "dtype": torch.float32}
    group = ep4j.ExpertGroup(device=device, config=config, **spec | keywords)
    assert len(group.plan.islands) == len(config.get("simulate.hosts", [0]))
    return group


class Inputs(NamedTuple):
    x: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor


def inputs(device, tokens, *, seed=0, rank=None, experts=EXPERTS, top_k=TOP_K, hidden=HIDDEN, dtype=torch.float32):
    """Returns the same values for the same seed and rank. The first token skips its last choice."""
    random = torch.Generator().manual_seed(1000 * seed + (dist.get_rank() if rank is None else rank))
    ids = torch.rand(tokens, experts, generator=random).argsort(1)[:, :top_k].contiguous()
    ids[:1, -1] = -1
    x, weights = torch.randn(tokens, hidden, generator=random), torch.rand(tokens, top_k, generator=random)
    return Inputs(x.to(device, dtype), ids.to(device), weights.to(device))


def matrices(device, experts=EXPERTS, hidden=HIDDEN, dtype=torch.float32):
    random = torch.Generator().manual_seed(7)
    return (torch.randn(experts, hidden, hidden, generator=random) / hidden**0.5).to(device, dtype)


def dense(x, ids, weights, all_matrices):
    outputs = torch.einsum("th,tkhg->tkg", x, all_matrices[ids.clamp(min=0)]).tanh()
    return (outputs * (weights * (ids >= 0)).unsqueeze(-1)).sum(1)


def run_experts(batch, local_matrices):
    """Has no branch on the data, so that it can be compiled and captured."""
    if batch.layout == "masked":
        return torch.bmm(batch.rows, local_matrices).tanh()
    outputs = (batch.rows[:, None, :, None] * local_matrices).sum(2).tanh()
    chosen = batch.expert_ids.unsqueeze(-1) == torch.arange(len(local_matrices), device=outputs.device)
    factors = (chosen * batch.weights.unsqueeze(-1)).sum(1) if batch.layout == "token" else chosen
    return (outputs * factors.unsqueeze(-1)).sum(1)


def local(layer, all_matrices):
    return all_matrices[layer.first_expert : layer.first_expert + layer.local_experts]


def moe(group, x, ids, weights, local_matrices, **options):
    batch = group.dispatch(x, ids, weights, **options)
    return group.combine(run_experts(batch, local_matrices), batch)


def assert_close(actual, expected):
    tolerance = 1e-4 if actual.dtype == torch.float32 else 5e-2
    torch.testing.assert_close(actual.float(), expected.float(), atol=tolerance, rtol=tolerance)
