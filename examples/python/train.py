"""Trains one MoE layer whose experts are spread over the ranks, on GPUs if there are any.

usage: torchrun --nproc-per-node 2 train.py
"""

import os

import torch
import torch.distributed as dist
from torch import Tensor, nn

import ep4j

EXPERTS, TOP_K, HIDDEN, WIDTH, TOKENS, STEPS = 8, 2, 64, 128, 256, 40


class MoE(nn.Module):
    def __init__(self, group: ep4j.ExpertGroup) -> None:
        super().__init__()
        self.group = group
        # Every rank has the same router, and experts of its own.
        torch.manual_seed(0)
        self.router = nn.Linear(HIDDEN, EXPERTS, bias=False)
        torch.manual_seed(1 + group.rank)
        self.up = nn.Parameter(torch.randn(group.local_experts, HIDDEN, WIDTH) / HIDDEN**0.5)
        self.down = nn.Parameter(torch.randn(group.local_experts, WIDTH, HIDDEN) / WIDTH**0.5)

    def forward(self, x: Tensor) -> Tensor:
        weights, ids = self.router(x).softmax(-1).topk(TOP_K)
        batch = self.group.dispatch(x, ids, weights, layout="expert")
        parts = batch.rows.split(batch.expert_counts.tolist())
        outputs = [(rows @ up).relu() @ down for rows, up, down in zip(parts, self.up, self.down, strict=True)]
        return self.group.combine(torch.cat(outputs) if outputs else batch.rows, batch)


def main() -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    with ep4j.ExpertGroup(experts=EXPERTS, top_k=TOP_K, hidden=HIDDEN, max_tokens=TOKENS, dtype=torch.float32) as group:
        layer = MoE(group).to(group.device)
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.01)
        for step in range(STEPS):
            x = torch.randn(TOKENS, HIDDEN, device=group.device)
            loss = nn.functional.mse_loss(layer(x), x.flip(1)) / group.ranks
            optimizer.zero_grad()
            loss.backward()
            # An expert's gradient already covers all ranks' tokens. The router's covers only this rank's.
            assert layer.router.weight.grad is not None
            group.all_reduce(layer.router.weight.grad)
            optimizer.step()
            total = group.all_reduce(loss.detach()).item()
            if group.rank == 0 and (step == 0 or step % 10 == 9):
                print(f"step {step + 1}: loss {total:.4f} on {group.plan.summary}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
