// One rank's UCX: a context, its registered staging, a worker, and a link to each peer. One thread at a time uses it.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "context.hpp"
#include "link.hpp"

namespace ep4j::ucx {

class Worker {
 public:
  Worker(char* staging, int64_t bytes, bool on_gpu, int ranks, int depth, int stripes);

  // Returns what a peer's connect() needs.
  const std::string& address() const { return address_; }

  void connect(int peer, const std::string& address);

  Link& link(int peer) { return *links_[peer]; }

  // Returns whether any put advanced, or there is a lost link that next_lost() has not returned yet.
  bool progress();

  // Returns the next peer whose link is lost, or -1. It returns each peer only once.
  int next_lost();

  // Closes the endpoints. Returns whether the worker may now be destroyed; if not, it must never be used again.
  bool disconnect(std::chrono::milliseconds timeout);

 private:
  void register_staging(int64_t bytes);
  void write_address();

  // These are declared in the order of their creation, so that they are freed in reverse.
  Context context_;
  Region region_;
  std::unique_ptr<ucp_mem, std::function<void(ucp_mem_h)>> registration_;
  Owned<ucp_worker, &Library::ucp_worker_destroy> worker_;
  std::vector<std::unique_ptr<Link>> links_;  // by rank

  std::vector<int> live_peers_;
  std::string address_;
  const int depth_;
  const int stripes_;
};

}  // namespace ep4j::ucx
