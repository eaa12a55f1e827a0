"""The options of a dispatch, and the packing of ep4j_dispatch_args, ep4j_buffers and ep4j_combine_args."""

import ctypes
import struct
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ep4j._errors import BadConfigError
from ep4j._tensors import ABSENT

LAYOUTS = {"token": 0, "expert": 1, "masked": 2}
TOKEN, EXPERT, MASKED = LAYOUTS.values()
PROTOCOLS = {"auto": 0, "throughput": 1, "low_latency": 2}
CASTS = {None: 0, "fp8": 1, "mxfp8": 2, "nvfp4": 3}
SCALE_FORMATS = {"fp32": 0, "power_of_two": 1, "packed_ue8m0": 2}

_Name = TypeVar("_Name")


def code_of(option: str, name: _Name, codes: Mapping[_Name, int]) -> int:
    if name not in codes:
        raise BadConfigError(f"{option} is {name!r}; use one of {', '.join(map(repr, codes))}")
    return codes[name]


class Options(NamedTuple):
    """The integer fields of ep4j_dispatch_args, in their order. An operator takes them as a list."""

    lane: int
    layout: int
    protocol: int
    expert_alignment: int
    cast: int
    scale_format: int
    column_major_scales: int
    sms: int

    def without_cast(self) -> "Options":
        return self._replace(cast=0, scale_format=0, column_major_scales=0)


_TENSOR = f"{len(ABSENT)}s"
_DISPATCH = struct.Struct("NP" + _TENSOR * 5 + "PPPP9i0P")
_BUFFERS = struct.Struct("N" + _TENSOR * 12 + "i0P")
_COMBINE = struct.Struct("NP" + _TENSOR * 7 + "PP6i0P")


def dispatch_args(
    stream: int,
    layer: int,
    options: Options,
    tokens: bytes = ABSENT,
    ids: bytes = ABSENT,
    weights: bytes = ABSENT,
    scales: bytes = ABSENT,
    global_scale: bytes = ABSENT,
    replay: int = 0,
    keep_in: int = 0,
    send_only: bool = False,
    reject: int = 0,
) -> bytes:
    return _DISPATCH.pack(
        _DISPATCH.size,
        stream,
        tokens,
        ids,
        weights,
        scales,
        global_scale,
        layer,
        replay,
        keep_in,
        reject,
        *options,
        send_only,
    )


def buffers(tensors: list[bytes], handle_memory: bytes, global_ids: bool) -> bytes:
    return _BUFFERS.pack(_BUFFERS.size, *tensors, *[ABSENT] * (11 - len(tensors)), handle_memory, global_ids)


def combine_args(
    stream: int,
    options: Options,
    outputs: bytes = ABSENT,
    result: bytes = ABSENT,
    weights: bytes = ABSENT,
    bias: bytes = ABSENT,
    weight_gradients: bytes = ABSENT,
    row_weight_gradients: bytes = ABSENT,
    handle: int = 0,
    unweighted: bool = False,
    send_only: bool = False,
    reject: int = 0,
    second_bias: bytes = ABSENT,
    by_last_choice: bool = False,
    summed_gradients: bool = False,
) -> bytes:
    return _COMBINE.pack(
        _COMBINE.size,
        stream,
        outputs,
        result,
        weights,
        bias,
        second_bias,
        weight_gradients,
        row_weight_gradients,
        handle,
        reject,
        options.lane,
        unweighted,
        options.sms,
        send_only,
        by_last_choice,
        summed_gradients,
    )


class Text:
    """A C string, whose address is valid while this object lives."""

    def __init__(self, text: str) -> None:
        self._buffer = ctypes.create_string_buffer(text.encode(errors="replace"))
        self.address = ctypes.addressof(self._buffer)
