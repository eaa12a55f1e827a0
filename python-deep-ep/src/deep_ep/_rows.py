"""Presents tokens of any type, with or without scales, in the types that ep4j carries."""

import torch
from torch import Tensor

from ep4j._arguments import SCALE_FORMATS
from ep4j._tensors import with_contiguous_rows

Tokens = Tensor | tuple[Tensor, Tensor]

WIDE_TYPES = (torch.bfloat16, torch.float16, torch.float32)
_FP4_PAIR_TYPES = (torch.uint8, torch.float4_e2m1fn_x2)
_FP8_SCALE_BLOCK = 128


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return divide_up(value, multiple) * multiple


def device_of(x: Tokens) -> torch.device:
    """Returns the device of the `x` of a dispatch, or raises an error if `x` has no valid form."""
    parts = x if isinstance(x, tuple | list) and len(x) == 2 else (x,)
    if not all(isinstance(part, Tensor) for part in parts) or parts[0].dim() != 2:
        raise ValueError("x must be a tensor [tokens, hidden], or a tuple of such a tensor and its scales")
    return parts[0].device


class DispatchInput:
    """The `x` of a dispatch. What is neither a wide float nor FP8 with a scale for each 128 elements travels as bytes.

    Attributes:
        values, scales: Views of the caller's tensors, for ep4j.
        hidden: The width of the outputs that a combine will probably bring.
    """

    def __init__(self, x: Tokens, usual_hidden: int = 0) -> None:
        parts = [x] if isinstance(x, Tensor) else list(x)
        self._given = parts
        values, scales = parts[0], parts[1] if len(parts) == 2 else None
        if scales is not None and scales.dim() == 1:
            scales = scales.unsqueeze(1)
        width = values.shape[1]
        holds_pairs = usual_hidden == 2 * width or (values.dtype in _FP4_PAIR_TYPES and usual_hidden != width)
        self.hidden = 2 * width if holds_pairs and values.dtype.itemsize == 1 else width

        scale_type = torch.uint8 if scales is None else _scale_type(values, scales)
        if scale_type != torch.uint8:
            row_type, self.hidden = values.dtype, width
        else:
            row_type = values.dtype if scales is None and values.dtype in WIDE_TYPES else torch.uint8
        self.values = _as_type(with_contiguous_rows(values.detach()), row_type)
        self.scales = None if scales is None else _as_type(scales.detach(), scale_type)
        self.output_type = values.dtype if values.dtype in WIDE_TYPES else torch.bfloat16
        self.scale_format = SCALE_FORMATS["packed_ue8m0" if scale_type == torch.int32 else "fp32"]
        self.scale_bytes = self.scales.shape[1] if self.scales is not None and scale_type == torch.uint8 else 0

    def allocate(self, count: int, column_major_scales: bool) -> tuple[Tensor, Tensor | None]:
        """Returns tensors into which ep4j can deliver this many such rows and their scales."""
        values = self.values.new_empty(count, self.values.shape[1])
        if self.scales is None:
            return values, None
        make = _column_major if column_major_scales and not self.scale_bytes else Tensor.new_empty
        return values, make(self.scales, (count, self.scales.shape[1]))

    def restore(self, values: Tensor, scales: Tensor | None, column_major_scales: bool) -> Tokens:
        """Returns delivered rows in the caller's types."""
        values = _as_type(values, self._given[0].dtype)
        if scales is None:
            return values
        scales = _as_type(scales, self._given[1].dtype)
        if column_major_scales and self.scale_bytes:
            scales = _column_major(scales, (scales.shape[0], scales.shape[1])).copy_(scales)
        return values, scales.squeeze(1) if self._given[1].dim() == 1 else scales


def _scale_type(values: Tensor, scales: Tensor) -> torch.dtype:
    """Returns float32 or int32 (packed UE8M0) for ep4j's own formats of FP8 scales, and uint8 for any other scales."""
    if values.dtype != torch.float8_e4m3fn:
        return torch.uint8
    blocks = divide_up(values.shape[1], _FP8_SCALE_BLOCK)
    if scales.dtype.itemsize == 4 and scales.shape[1] == blocks:
        return torch.float32
    if scales.dtype == torch.int32 and scales.shape[1] == divide_up(blocks, 4):
        return torch.int32
    return torch.uint8


def _as_type(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the same bytes as another type. It copies them only if a row of bytes would not be contiguous."""
    if dtype == torch.uint8 and matrix.stride(1) != 1:
        matrix = matrix.new_empty(matrix.shape).copy_(matrix)
    return matrix if matrix.dtype == dtype else matrix.view(dtype)


def _column_major(like: Tensor, shape: tuple[int, int]) -> Tensor:
    """The columns start at multiples of 16 bytes, which the GPU's tensor memory accelerator needs."""
    rows, columns = shape
    return like.new_empty(columns, round_up(rows, 16 // like.dtype.itemsize))[:, :rows].t()
