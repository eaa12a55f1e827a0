"""V1's dispatch layout. ep4j routes by the ids alone, so the layout is only for the caller."""

from typing import NamedTuple

import torch
from torch import Tensor

from deep_ep._groups import BufferGroups


class DispatchLayout(NamedTuple):
    tokens_per_rank: Tensor
    tokens_per_island: Tensor | None
    tokens_per_expert: Tensor
    is_token_in_rank: Tensor


def compute(groups: BufferGroups, ids: Tensor, experts: int) -> DispatchLayout:
    """An id that is out of range is not counted. The dispatch that follows reports such an id."""
    # Such ids and -1 go to an extra expert on an extra rank.
    ids = ids.long().masked_fill((ids < 0) | (ids >= experts), experts)
    per_expert = ids.new_zeros(experts + 1, dtype=torch.int32)
    per_expert.scatter_add_(0, ids.reshape(-1), per_expert.new_ones(1).expand(ids.numel()))
    owners = _owners(ids, experts, groups.ranks)
    in_rank = ids.new_zeros(ids.shape[0], groups.ranks + 1, dtype=torch.bool).scatter_(1, owners, True)
    in_rank = in_rank[:, :-1].contiguous()
    islands, size = groups.domain_size
    per_island = in_rank.view(-1, islands, size).any(2).sum(0, dtype=torch.int32) if islands > 1 else None
    layout = DispatchLayout(in_rank.sum(0, dtype=torch.int32), per_island, per_expert[:-1], in_rank)
    vars(in_rank)["follows_ids"] = True
    return layout


def _owners(ids: Tensor, experts: int, ranks: int) -> Tensor:
    """Returns each expert's rank. The id `experts`, which is one past the last expert, gets the rank `ranks`."""
    each, larger = divmod(experts, ranks)
    if not larger:
        return ids // each
    if not each:
        return ids.masked_fill(ids == experts, ranks)
    # The first `larger` ranks have one expert more than the others.
    return torch.maximum(ids // (each + 1), (ids - larger) // each)


def require_ranks_match_ids(groups: BufferGroups, is_token_in_rank: Tensor, ids: Tensor, experts: int) -> None:
    """DeepEP routes by `is_token_in_rank`, and ep4j by the ids, so the two must agree. Checking makes the host wait for
    the GPU, so a tensor that `compute` returned is not checked."""
    if "follows_ids" in vars(is_token_in_rank):
        return
    if not torch.equal(is_token_in_rank.bool(), compute(groups, ids, experts).is_token_in_rank):
        raise NotImplementedError(
            f"rank {groups.rank}: is_token_in_rank differs from the ranks that topk_idx names, and ep4j's deep_ep"
            " routes by topk_idx; set the ids that should not be sent to -1"
        )


def ids_of_ranks(groups: BufferGroups, is_token_in_rank: Tensor, experts: int) -> Tensor:
    """Returns ids that send each token to the same ranks, for a dispatch that has none."""
    first = torch.tensor([groups.first_expert(experts, rank) for rank in range(groups.ranks)], device="cpu")
    return first.to(is_token_in_rank.device).where(is_token_in_rank.bool(), -1)
