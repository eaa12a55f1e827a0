// The machine's UCX, loaded with dlopen. UCX hooks signals and memory allocation as it loads, so the variables that
// turn this off must be set first, which linking against it would not allow.
#pragma once

#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#include <memory>

#if UCP_API_VERSION < UCP_VERSION(1, 13)
#error "ep4j needs UCX 1.13 or later"
#endif

namespace ep4j::ucx {

#define EP4J_UCX_FUNCTIONS(F)   \
  F(ucp_cleanup)                \
  F(ucp_context_query)          \
  F(ucp_ep_close_nbx)           \
  F(ucp_ep_create)              \
  F(ucp_ep_flush_nbx)           \
  F(ucp_ep_rkey_unpack)         \
  F(ucp_get_version)            \
  F(ucp_init_version)           \
  F(ucp_mem_map)                \
  F(ucp_mem_unmap)              \
  F(ucp_put_nbx)                \
  F(ucp_request_check_status)   \
  F(ucp_request_free)           \
  F(ucp_rkey_buffer_release)    \
  F(ucp_rkey_destroy)           \
  F(ucp_rkey_pack)              \
  F(ucp_worker_create)          \
  F(ucp_worker_destroy)         \
  F(ucp_worker_get_address)     \
  F(ucp_worker_progress)        \
  F(ucp_worker_release_address) \
  F(ucs_status_string)          \
  F(uct_component_query)        \
  F(uct_config_release)         \
  F(uct_md_close)               \
  F(uct_md_config_read)         \
  F(uct_md_open)                \
  F(uct_md_query)               \
  F(uct_query_components)       \
  F(uct_release_component_list)

struct Library {
#define EP4J_UCX_MEMBER(name) decltype(&::name) name;
  EP4J_UCX_FUNCTIONS(EP4J_UCX_MEMBER)
#undef EP4J_UCX_MEMBER
};

// Loads UCX on the first call. Throws std::runtime_error with the reason if it cannot.
const Library& library();

// Throws "UCX could not WHAT: STATUS" unless the status is UCS_OK.
void check(ucs_status_t status, const char* what);

// Owns a UCX object, and frees it with a member of Library.
template <auto Free>
struct Deleter {
  template <typename T>
  void operator()(T* object) const {
    (library().*Free)(object);
  }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Deleter<Free>>;

}  // namespace ep4j::ucx
