"""Runs the Python in the README and in docs/python.md, and the training example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from layers import inputs
from ranks import DEVICES

import ep4j

ROOT = Path(__file__).parents[2]


def run_snippets(page):
    """Each snippet can use the names below. A snippet that sets y must give each token's weighted sum."""
    snippets = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert snippets
    for snippet in snippets:
        with ep4j.ExpertGroup(experts=8, top_k=2, hidden=256, max_tokens=64) as group:
            x, ids, weights = inputs(group.device, 16, top_k=2, hidden=256, dtype=torch.bfloat16)
            identities = torch.eye(256).to(x).expand(group.local_experts, -1, -1).contiguous()
            names = {"ep4j": ep4j, "torch": torch, "group": group, "x": x, "topk_ids": ids, "topk_weights": weights}
            names |= {"local_matrices": identities, "run_experts": lambda rows, counts: rows}
            exec(snippet, names := names | {"shared_expert": torch.zeros_like})
            if "y" in names:
                expected = x.float() * (weights * (ids >= 0)).sum(1, True)
                torch.testing.assert_close(names["y"].float(), expected, atol=0.05, rtol=0.02)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_snippets_run(one_rank, page):
    one_rank.run(run_snippets, page)


@pytest.mark.parametrize("device", DEVICES)
def test_the_training_example_learns_under_torchrun(device):
    environment = os.environ | {"PYTHONPATH": str(Path(ep4j.__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"EP4J_ALLOW_SHARED_GPU": "true"} if device == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", ROOT / "examples/python/train.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    first, *_, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert last < 0.6 * first
