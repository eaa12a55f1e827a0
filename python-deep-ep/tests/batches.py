"""Inputs that every rank can compute for all ranks, and what a rank must then receive."""

import os
from unittest import mock

import torch
import torch.distributed as dist


def on_cluster(device, hosts, function, *arguments):
    config = {"EP4J_TIMEOUT": "20s", "EP4J_ALLOW_SHARED_GPU": "true", "EP4J_SIMULATE_HOSTS": ",".join(map(str, hosts))}
    with mock.patch.dict(os.environ, config):
        return function(torch.device(device), *arguments)


def same(found, expected):
    """Compares bytes, since PyTorch cannot compare every type. In the types of sums, -0 counts as 0."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype in (torch.bfloat16, torch.float16, torch.float32) and torch.equal(found.cpu(), expected.cpu()):
        return
    assert torch.equal(*(each.cpu().reshape(-1).unsqueeze(1).view(torch.uint8) for each in (found, expected)))


def round_up(value, multiple):
    return -(-value // multiple) * multiple


class Batch:
    """The ranks have different numbers of tokens, and rank 1 of more than two has none. Tokens and weights are small
    multiples of a quarter, so that sums are exact in any order."""

    def __init__(
        self, device, max_tokens=12, hidden=200, experts=13, top_k=3, seed=0, skewed=False, dtype=torch.bfloat16
    ):
        self.device, self.max_tokens, self.hidden, self.experts, self.top_k = device, max_tokens, hidden, experts, top_k
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self.random = torch.Generator().manual_seed(seed)
        self.counts = [max_tokens if skewed else max(max_tokens - rank, 1) for rank in range(self.ranks)]
        if self.ranks > 2 and not skewed:
            self.counts[1] = 0
        total = sum(self.counts)
        self.sources = torch.arange(self.ranks).repeat_interleave(torch.tensor(self.counts))
        self.source_tokens = torch.cat([torch.arange(count) for count in self.counts])
        self.all_x = self.integers(-4, 5, hidden).to(dtype)
        self.all_ids = torch.rand(total, top_k if skewed else experts, generator=self.random).argsort(1)[:, :top_k]
        if not skewed:
            self.all_ids[self.integers(0, 6, top_k) == 0] = -1
        self.all_weights = self.integers(1, 5, top_k) / 4
        self.x, self.ids, self.weights = map(self.own, (self.all_x, self.all_ids, self.all_weights))

        sizes = torch.tensor([experts // self.ranks + (rank < experts % self.ranks) for rank in range(self.ranks)])
        self.first_expert, self.local_experts = int(sizes[: self.rank].sum()), int(sizes[self.rank])
        # The last entry is for the id -1.
        owners = torch.cat([torch.arange(self.ranks).repeat_interleave(sizes), torch.tensor([-1])])[self.all_ids]
        self.all_in_rank = (owners.unsqueeze(2) == torch.arange(self.ranks)).any(1)
        self.local_ids = (self.all_ids - self.first_expert).where(owners == self.rank, -1)
        # The tokens that this rank receives, and for each local expert its tokens and their top-k positions.
        self.received = self.all_in_rank[:, self.rank].nonzero().squeeze(1)
        self.by_expert = [(self.local_ids == expert).nonzero().unbind(1) for expert in range(self.local_experts)]
        self.expert_counts = [len(tokens) for tokens, _ in self.by_expert]

    def integers(self, low, high, width):
        """Returns a row for each token of all ranks."""
        return torch.randint(low, high, (sum(self.counts), width), generator=self.random)

    def own(self, of_all_ranks):
        return of_all_ranks[self.sources == self.rank].contiguous().to(self.device)

    def times(self, factors):
        """Returns this rank's tokens, each multiplied by its factor."""
        return self.own((self.all_x.float() * factors.unsqueeze(1)).to(self.all_x.dtype))

    def summed_by_rank(self):
        return self.times(self.all_in_rank.sum(1))

    def summed_by_expert(self):
        return self.times((self.all_ids >= 0).sum(1))

    def weighted(self):
        return self.times((self.all_weights * (self.all_ids >= 0)).sum(1))

    def layout(self, buffer):
        """Returns the keywords of a V1 dispatch."""
        names = "num_tokens_per_rank", "num_tokens_per_rdma_rank", "num_tokens_per_expert", "is_token_in_rank"
        return dict(zip(names, buffer.get_dispatch_layout(self.ids, self.experts), strict=False))

    def routed(self, buffer):
        return self.layout(buffer) | {"topk_idx": self.ids, "topk_weights": self.weights}
