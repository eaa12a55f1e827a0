"""The state of a parallelized model: its group, and this rank's part of each experts module."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ep4j import EpError, ExpertGroup, Layer, StateError
from ep4j.transformers._compute import run_experts
from ep4j.transformers._discovery import ExpertsModule

DISK_TIMEOUT_SECONDS = 3600.0


@dataclass(frozen=True)
class Shard:
    """This rank's part of one experts module. It is the attribute ep4j_shard of that module."""

    model: "ShardedModel"
    index: int
    module: Any
    layer: Layer

    @property
    def owned(self) -> slice:
        return slice(self.layer.first_expert, self.layer.first_expert + self.layer.local_experts)

    def exchange(self, tokens: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        group = self.model.group
        batch = group.dispatch(tokens, ids, weights, layout="expert", layer=self.layer)
        try:
            outputs = run_experts(self.module, batch, 1 / group.ranks if self.model.average_gradients else 1)
        except Exception as error:
            # The other ranks wait in the combine, which this rank cannot make.
            group.abort(f"its experts raised {type(error).__name__}: {error}")
            raise
        return group.combine(outputs, batch)

    def exchange_no_tokens(self) -> None:
        device, layer = self.model.group.device, self.layer
        self.exchange(
            torch.empty(0, layer.hidden, dtype=self.model.dtype, device=device),
            torch.empty(0, layer.top_k, dtype=torch.int64, device=device),
            torch.empty(0, layer.top_k, dtype=torch.float32, device=device),
        )


class ShardedModel:
    """What all experts modules of a model share: the group, and their order inside join().

    Inside join(), ranks make different numbers of forward passes, and a pass may leave out some experts modules. All
    ranks still have to make the same calls. They therefore go through every module in order, again and again, and a
    rank that has no tokens for a module dispatches none. Before each pass they agree whether any rank needs it.
    """

    def __init__(self, group: ExpertGroup, found: list[ExpertsModule], average_gradients: bool) -> None:
        self.group = group
        self.dtype: torch.dtype = found[0].module.down_proj.dtype
        self.average_gradients = average_gradients
        self.shards = [
            Shard(self, index, each.module, group.new_layer(each.experts, each.top_k, each.hidden))
            for index, each in enumerate(found)
        ]
        self._joining = False
        self._next_index = 0

    def __reduce__(self) -> NoReturn:
        raise StateError(
            "a parallelized model cannot be copied or pickled, because it owns a group. "
            "Copy the model before parallelize(), or save it with save_pretrained()"
        )

    @contextmanager
    def join(self) -> Iterator[None]:
        if self._joining:
            yield
            return
        self._joining = True
        try:
            with torch.no_grad():
                try:
                    yield
                except Exception:
                    # One rank's bad prompt must not cost the other ranks their results.
                    with suppress(EpError):
                        self._serve_until_all_finish()
                    raise
                self._serve_until_all_finish()
        finally:
            self._joining = False
            self._next_index = 0

    def before_exchange(self, index: int) -> None:
        if self._joining:
            if index < self._next_index:
                self._finish_pass()
            if self._next_index == 0:
                _largest(self.group, 1)
            self._serve(self._next_index, index)
            self._next_index = index + 1

    def _serve_until_all_finish(self) -> None:
        self._finish_pass()
        while _largest(self.group, 0):
            self._serve(0, len(self.shards))

    def _finish_pass(self) -> None:
        if self._next_index:
            self._serve(self._next_index, len(self.shards))
        self._next_index = 0

    def _serve(self, start: int, stop: int) -> None:
        for shard in self.shards[start:stop]:
            shard.exchange_no_tokens()


def sharded_modules(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "ep4j_shard")}


def sharded_model(model: nn.Module) -> ShardedModel:
    found: set[ShardedModel] = {module.ep4j_shard.model for module in sharded_modules(model).values()}
    if not found:
        raise StateError(f"this {type(model).__name__} has not been parallelized; call parallelize() first")
    if len(found) > 1:
        raise StateError(f"this {type(model).__name__} holds {len(found)} parallelized models; pass one of them")
    return found.pop()


def _largest(group: ExpertGroup, value: int) -> int:
    """Returns the largest of the ranks' values."""
    result = group.all_reduce(torch.tensor([value], dtype=torch.int32, device=group.device), op="max")
    group.check()
    return int(result.item())


@contextmanager
def together(group: ExpertGroup, action: str) -> Iterator[None]:
    """Ends on all ranks at once, and raises on all if it does on any. It waits longer than the group's timeout."""

    def failed_rank(mine: int) -> int:
        usual = group.timeout
        group.timeout = max(usual, DISK_TIMEOUT_SECONDS)
        try:
            return _largest(group, mine)
        finally:
            group.timeout = usual

    try:
        yield
    except Exception:
        with suppress(EpError):
            failed_rank(group.rank)
        raise
    if (rank := failed_rank(-1)) >= 0:
        raise EpError(f"rank {group.rank}: rank {rank} could not {action}; the exception on that rank has the cause")
