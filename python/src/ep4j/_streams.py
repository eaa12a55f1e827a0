"""Follows PyTorch's current stream."""

from collections.abc import Iterable

import torch
from torch import Tensor


class StreamOrder:
    """Keeps one lane's calls in order when the caller changes the current stream between them."""

    def __init__(self, device: torch.device) -> None:
        self._index = device.index if device.type == "cuda" else -1
        self._last: torch.cuda.Stream | None = None
        self._last_raw = -1

    def current(self) -> int:
        """Returns the current CUstream, ordered after the lane's earlier calls. It is 0 for a CPU rank."""
        if self._index < 0:
            return 0
        # torch.cuda.current_stream() builds an object, which takes ten times as long.
        raw = torch._C._cuda_getCurrentRawStream(self._index)
        if raw != self._last_raw:
            stream = torch.cuda.current_stream(self._index)
            # CUDA allows no wait across the edge of a capture. torch.cuda.graph waits for the device there instead.
            if self._last is not None and _is_capturing(self._last) == _is_capturing(stream):
                stream.wait_stream(self._last)
            self._last, self._last_raw = stream, raw
        return raw

    def record_use(self, tensors: Iterable[Tensor | None]) -> None:
        """Tells PyTorch's allocator that the lane's latest stream uses tensors that another stream may have made."""
        if self._last is not None:
            for tensor in tensors:
                if tensor is not None:
                    tensor.record_stream(self._last)


def _is_capturing(stream: torch.cuda.Stream) -> bool:
    with torch.cuda.stream(stream):
        return torch.cuda.is_current_stream_capturing()
