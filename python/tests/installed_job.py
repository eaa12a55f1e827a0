"""The job that tools/check-install runs under torchrun, on the installed wheel."""

import importlib.resources
import sys
from pathlib import Path

import layers

import ep4j

assert Path(ep4j.__file__).is_relative_to(sys.prefix)
assert (importlib.resources.files(ep4j) / "py.typed").is_file()

with layers.open_group("cpu", {}) as group:
    inputs, matrices = layers.inputs("cpu", 5 + group.rank, rank=group.rank), layers.matrices("cpu")
    result = layers.moe(group, *inputs, layers.local(group, matrices), layout="expert")
    layers.assert_close(result, layers.dense(*inputs, matrices))
    print(f"rank {group.rank} of {group.ranks} matches")
