"""V1's tuning config."""

from dataclasses import dataclass


@dataclass
class Config:
    """ep4j takes `num_sms` as the most SMs that a call may use. It sizes its own chunks and buffers, so the other
    fields matter only to the size hints. Callers compare those hints with what they gave their buffer."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return self.num_max_nvl_chunked_recv_tokens * hidden_bytes * num_ranks

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return self.num_max_rdma_chunked_recv_tokens * hidden_bytes * num_ranks
