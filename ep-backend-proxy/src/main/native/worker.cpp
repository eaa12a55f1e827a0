#include "worker.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace ep4j::ucx {
namespace {

// A rank's address is this header, then the packed memory key, then the UCX worker's address.
struct AddressHeader {
  uint64_t staging;
  uint32_t key_bytes;
  uint32_t worker_bytes;
};

}  // namespace

Worker::Worker(char* staging, int64_t bytes, bool on_gpu, int ranks, int depth, int stripes)
    : region_{staging, nullptr, on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST},
      links_(ranks),
      depth_(depth),
      stripes_(stripes) {
  register_staging(bytes);
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  // The application's thread opens and closes the worker, and the proxy thread uses it in between.
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker;
  check(library().ucp_worker_create(context_.get(), &params, &worker), "open the port");
  worker_.reset(worker);
  write_address();
}

void Worker::register_staging(int64_t bytes) {
  ucp_mem_map_params_t params{};
  params.field_mask =
      UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = region_.start;
  params.length = bytes;
  params.memory_type = region_.type;
  check(library().ucp_mem_map(context_.get(), &params, &region_.handle), "register the staging");
  registration_ = {region_.handle, [this](ucp_mem_h handle) { library().ucp_mem_unmap(context_.get(), handle); }};
}

void Worker::write_address() {
  const Library& ucx = library();
  void* packed;
  size_t key_bytes;
  check(ucx.ucp_rkey_pack(context_.get(), region_.handle, &packed, &key_bytes), "pack the staging's key");
  Owned<void, &Library::ucp_rkey_buffer_release> key(packed);
  ucp_address_t* worker;
  size_t worker_bytes;
  check(ucx.ucp_worker_get_address(worker_.get(), &worker, &worker_bytes), "find its address");
  const AddressHeader header{reinterpret_cast<uint64_t>(region_.start), static_cast<uint32_t>(key_bytes),
                             static_cast<uint32_t>(worker_bytes)};
  address_.append(reinterpret_cast<const char*>(&header), sizeof header)
      .append(static_cast<const char*>(packed), key_bytes)
      .append(reinterpret_cast<const char*>(worker), worker_bytes);
  ucx.ucp_worker_release_address(worker_.get(), worker);
}

void Worker::connect(int peer, const std::string& address) {
  AddressHeader header{};
  std::memcpy(&header, address.data(), std::min(sizeof header, address.size()));
  if (header.worker_bytes == 0 || sizeof header + header.key_bytes + header.worker_bytes != address.size()) {
    throw std::runtime_error("the peer's UCX address is malformed");
  }
  const char* key = address.data() + sizeof header;
  links_[peer] = std::make_unique<Link>(region_, depth_, stripes_);
  links_[peer]->connect(worker_.get(), reinterpret_cast<const ucp_address_t*>(key + header.key_bytes), key,
                        header.staging);
  live_peers_.push_back(peer);
}

bool Worker::progress() {
  bool moved = library().ucp_worker_progress(worker_.get()) != 0;
  for (int peer : live_peers_) {
    moved |= link(peer).advance() || link(peer).status() != UCS_OK;
  }
  return moved;
}

int Worker::next_lost() {
  const auto lost =
      std::find_if(live_peers_.begin(), live_peers_.end(), [this](int peer) { return link(peer).status() != UCS_OK; });
  if (lost == live_peers_.end()) {
    return -1;
  }
  const int peer = *lost;
  live_peers_.erase(lost);
  return peer;
}

bool Worker::disconnect(std::chrono::milliseconds timeout) {
  // UCX 1.13 aborts the process if an endpoint is closed, or its worker destroyed, while a wire-up request is queued.
  if (std::any_of(links_.begin(), links_.end(), [](const auto& link) { return link && link->is_wiring_up(); })) {
    registration_.reset();
    return false;
  }
  const Library& ucx = library();
  std::vector<void*> closing;
  for (const std::unique_ptr<Link>& link : links_) {
    if (link) {
      link->disconnect(closing);
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (void* request : closing) {
    while (ucx.ucp_request_check_status(request) == UCS_INPROGRESS && std::chrono::steady_clock::now() < deadline) {
      if (ucx.ucp_worker_progress(worker_.get()) == 0) {
        std::this_thread::yield();
      }
    }
    ucx.ucp_request_free(request);
  }
  return true;
}

}  // namespace ep4j::ucx
