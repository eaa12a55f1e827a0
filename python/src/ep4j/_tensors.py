"""Converts between PyTorch's tensors and ep4j_tensor, without copying."""

import ctypes
import struct

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ep4j import _structs
from ep4j._errors import BadCallError

TYPE_CODES = {
    torch.bfloat16: 1,
    torch.float16: 2,
    torch.float32: 3,
    torch.float8_e4m3fn: 4,
    torch.int32: 5,
    torch.int64: 6,
    torch.uint8: 7,
}
DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}

ABSENT = bytes(ctypes.sizeof(_structs.Tensor))
# A tensor's shape and its strides each have room for three dimensions.
_PACKERS = {n: struct.Struct("Piiq" + f"{n}q{24 - 8 * n}x" * 2).pack for n in (1, 2, 3)}


def describe(tensor: Tensor | None, name: str) -> bytes:
    """Returns the bytes of an ep4j_tensor. It raises BadCallError for what that struct cannot express."""
    if tensor is None:
        return ABSENT
    try:
        shape = tensor.shape
        dimensions = len(shape)
        return _PACKERS[dimensions](
            tensor.data_ptr(), TYPE_CODES[tensor.dtype], tensor.get_device(), dimensions, *shape, *tensor.stride()
        )
    except (AttributeError, KeyError, RuntimeError) as error:
        given = f"{tensor.dtype} {list(tensor.shape)}" if isinstance(tensor, Tensor) else type(tensor).__name__
        raise BadCallError(
            f"{name} is {given}; pass a dense tensor of 1 to 3 dimensions, with one of the types "
            + ", ".join(str(dtype).removeprefix("torch.") for dtype in TYPE_CODES)
        ) from error


def describe_type(dtype: torch.dtype | None, width: int, device: int) -> bytes:
    """Returns the bytes of an ep4j_tensor that has no rows."""
    return ABSENT if dtype is None else _PACKERS[2](0, TYPE_CODES.get(dtype, 0), device, 2, 0, width, width, 1)


def with_contiguous_rows(tensor: Tensor) -> Tensor:
    """Returns the tensor itself if the elements of each row are next to each other, and otherwise a copy."""
    if not isinstance(tensor, Tensor) or tensor.is_contiguous() or tensor.stride(-1) == 1:
        return tensor
    return tensor.contiguous()


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors)


class _CudaBytes:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        self.owner = owner


def view(described: _structs.Tensor, owner: object) -> Tensor | None:
    """Returns a tensor over ep4j's memory, or None for an absent one. The tensor's storage keeps the owner alive."""
    if described.dimensions == 0:
        return None
    dtype = DTYPES[described.type]
    shape, strides = described.shape[: described.dimensions], described.strides[: described.dimensions]
    device = torch.device("cpu") if described.device < 0 else torch.device("cuda", described.device)
    # Views are cached, so they must be real tensors even during tracing, and writable outside inference mode.
    with _disable_current_modes(), torch.inference_mode(False):
        if 0 in shape:
            return torch.empty(shape, dtype=dtype, device=device)
        size = (1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))) * dtype.itemsize
        if described.device < 0:
            memory = memoryview(_host_bytes(described.data, size, owner))
            storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
        else:
            storage = torch.as_tensor(_CudaBytes(described.data, size, owner), device=device).untyped_storage()
        return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def _host_bytes(address: int, size: int, owner: object) -> "ctypes.Array[ctypes.c_uint8]":
    array = (ctypes.c_uint8 * size).from_address(address)
    vars(array)["owner"] = owner
    return array
