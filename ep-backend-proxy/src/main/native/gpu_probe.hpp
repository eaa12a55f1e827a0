#pragma once

#include <string>

#include "context.hpp"

namespace ep4j::ucx {

// Returns why an RDMA device cannot reach CUDA memory directly, or an empty string if it can.
std::string why_no_gpu_access(const Context& context, const std::string& device);

}  // namespace ep4j::ucx
