"""DeepEP's Python API on top of ep4j, so that programs written for DeepEP run on any cluster.

ep4j's docs/deep-ep.md lists what is supported and what differs.
"""

import torch

from deep_ep._buffer import Buffer
from deep_ep._config import Config
from deep_ep._elastic_buffers import ElasticBuffer, EPBuffer, get_logical_domain_size, get_physical_domain_size
from deep_ep._elastic_handle import EPHandle
from deep_ep._events import EventHandle, EventOverlap

# The release of DeepEP whose API this is. It is the last that has both Buffer and ElasticBuffer.
__version__ = "2.1.0"

topk_idx_t = torch.int64

__all__ = [
    "Buffer",
    "Config",
    "EPBuffer",
    "EPHandle",
    "ElasticBuffer",
    "EventHandle",
    "EventOverlap",
    "get_logical_domain_size",
    "get_physical_domain_size",
    "topk_idx_t",
]
