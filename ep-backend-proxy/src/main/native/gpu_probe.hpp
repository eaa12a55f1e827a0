#pragma once

#include <string>

#include "context.hpp"

namespace ep4j::ucx {

// Returns why an RDMA device cannot reach CUDA memory by itself, or nothing if it can.
std::string gpu_objection(const Context& context, const std::string& device);

}  // namespace ep4j::ucx
