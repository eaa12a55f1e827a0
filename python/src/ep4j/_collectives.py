"""The collectives and the channels, which share lane 0's order."""

import math
from collections.abc import Sequence
from ctypes import c_int64

import torch
from torch import Tensor

from ep4j import _layer, _structs
from ep4j._errors import BadCallError
from ep4j._layer import Layer, Transfer
from ep4j._operators import define
from ep4j._rank import Rank
from ep4j._tensors import ABSENT, TYPE_CODES, describe

REDUCTIONS = {"sum": 0, "min": 1, "max": 2}


def stream_of(rank: Rank) -> int:
    return rank.lane(0).streams.current()


def _describe_flat(tensor: Tensor) -> bytes:
    """A tensor of an unknown type is passed as absent, so that the call is rejected on every rank."""
    return describe(tensor.view(-1), "tensor") if tensor.dtype in TYPE_CODES else ABSENT


def _all_reduce(tensor: Tensor, layer: str, reduction: int) -> None:
    rank = _layer.find(layer)._rank
    dense = tensor.contiguous()
    described = _describe_flat(dense)
    _check(rank, tensor, rank.library.ep4j_all_reduce(rank.pointer, described, described, reduction, stream_of(rank)))
    if dense is not tensor:
        tensor.detach().copy_(dense)


def _exchange(input: Tensor, layer: str, function: str, rows: int, counts: list[int]) -> Tensor:
    rank = _layer.find(layer)._rank
    input = input.detach().contiguous()
    output = input.new_empty(rows, *input.shape[1:])
    sent, received, row = input, output, math.prod(input.shape[1:])
    if input.dtype not in TYPE_CODES and function != "reduce_scatter":
        sent, received, row = _bytes(input), _bytes(output), row * input.dtype.itemsize
    elements = (c_int64 * len(counts))(*(count * row for count in counts)) if counts else None
    call = getattr(rank.library, "ep4j_" + function)
    _check(rank, sent, call(rank.pointer, _describe_flat(sent), _describe_flat(received), elements, stream_of(rank)))
    return output


def _fake_exchange(input: Tensor, layer: str, function: str, rows: int, counts: list[int]) -> Tensor:
    return input.new_empty(rows, *input.shape[1:])


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


def _check(rank: Rank, tensor: Tensor, status: int) -> None:
    try:
        rank.check(status)
    except BadCallError:
        if tensor.dtype in TYPE_CODES:
            raise
        raise BadCallError(
            f"rank {rank.rank}: ep4j cannot reduce {tensor.dtype}; pass bfloat16, float16, float32, int32 or int64"
        ) from None


_all_reduce_op = define("all_reduce(Tensor(a!) tensor, str layer, int reduction) -> ()", _all_reduce)
_exchange_op = define(
    "exchange(Tensor input, str layer, str function, SymInt rows, SymInt[] counts) -> Tensor", _exchange, _fake_exchange
)


def all_reduce(layer: Layer, tensor: Tensor, reduction: int) -> None:
    (_all_reduce_op if torch.compiler.is_compiling() else _all_reduce)(tensor, layer._key, reduction)


def exchange(layer: Layer, function: str, input: Tensor, rows: int, counts: Sequence[int]) -> Tensor:
    """Runs all_gather, reduce_scatter or all_to_all into a new tensor of this many rows."""
    call = _exchange_op if torch.compiler.is_compiling() else _exchange
    output: Tensor = call(input.detach(), layer._key, function, rows, list(counts))
    return output


def require_one_for_each_rank(rank: Rank, counts: Sequence[object]) -> None:
    if len(counts) != rank.ranks:
        raise BadCallError(
            f"rank {rank.rank}: counts has {len(counts)} entries; pass one for each of {rank.ranks} ranks"
        )


def move_experts(rank: Rank, transfers: Sequence[Transfer], weights: Tensor) -> None:
    given = (_structs.Transfer * len(transfers))(*(_structs.Transfer(*transfer) for transfer in transfers))
    weights = weights.detach()
    dense = weights.contiguous()
    slots = dense.view(dense.shape[0], math.prod(dense.shape[1:]))
    described = describe(slots if slots.dtype in TYPE_CODES else slots.view(torch.uint8), "weights")
    rank.check(rank.library.ep4j_move_experts(rank.pointer, given, len(given), described, stream_of(rank)))
    if dense is not weights:
        weights.copy_(dense)


class Channel:
    """One-sided writes from this rank's `window` to one peer's, in the order of the current stream."""

    def __init__(self, rank: Rank, peer: int) -> None:
        self._rank = rank
        self.peer = peer

    def put(self, peer_offset: int, local_offset: int, size: int) -> None:
        """Copies bytes to the peer's window. The peer may read them once it has waited for a later signal."""
        self._call("put", peer_offset, local_offset, size)

    def signal(self) -> None:
        """Sends a signal, which lands after all of this channel's earlier puts."""
        self._call("signal")

    def wait(self) -> None:
        """Holds up the stream until the peer's next signal."""
        self._call("wait")

    def flush(self) -> None:
        """Holds up the stream until the sources of all earlier puts may be overwritten."""
        self._call("flush")

    def _call(self, function: str, *arguments: int) -> None:
        rank = self._rank
        rank.check(getattr(rank.library, "ep4j_" + function)(rank.pointer, self.peer, *arguments, stream_of(rank)))
