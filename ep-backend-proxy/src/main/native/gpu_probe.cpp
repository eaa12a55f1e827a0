#include "gpu_probe.hpp"

#include <vector>

namespace ep4j::ucx {
namespace {

constexpr uint64_t kCuda = UCS_BIT(UCS_MEMORY_TYPE_CUDA);

bool has_domain(uct_component_h component, const std::string& name) {
  uct_component_attr_t attributes{};
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
  check(library().uct_component_query(component, &attributes), "count its memory domains");
  std::vector<uct_md_resource_desc_t> domains(attributes.md_resource_count);
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
  attributes.md_resources = domains.data();
  check(library().uct_component_query(component, &attributes), "list its memory domains");
  for (const uct_md_resource_desc_t& domain : domains) {
    if (name == domain.md_name) {
      return true;
    }
  }
  return false;
}

// UCP reports no error for memory that the NIC cannot register. It moves such memory with CUDA calls instead, which the
// proxy thread must never make. So this asks UCT, the layer below UCP, what the NIC can register.
bool can_register_cuda(const std::string& device) {
  const Library& ucx = library();
  uct_component_h* listed;
  unsigned count;
  check(ucx.uct_query_components(&listed, &count), "list its components");
  Owned<uct_component_h, &Library::uct_release_component_list> components(listed);
  for (unsigned i = 0; i < count; i++) {
    if (has_domain(listed[i], device)) {
      uct_md_config_t* read;
      check(ucx.uct_md_config_read(listed[i], nullptr, nullptr, &read), "read its environment");
      Owned<uct_md_config_t, &Library::uct_config_release> config(read);
      uct_md_h opened;
      check(ucx.uct_md_open(listed[i], device.c_str(), read, &opened), "open the device");
      Owned<uct_md, &Library::uct_md_close> domain(opened);
      uct_md_attr_t attributes{};
      check(ucx.uct_md_query(opened, &attributes), "query the device");
      return (attributes.cap.reg_mem_types & kCuda) != 0;
    }
  }
  return false;
}

}  // namespace

std::string why_no_gpu_access(const Context& context, const std::string& device) {
  if (!can_register_cuda(device)) {
    return "UCX cannot register GPU memory with " + device;
  }
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  check(library().ucp_context_query(context.get(), &attributes), "list its memory types");
  return (attributes.memory_types & kCuda) != 0 ? "" : "this UCX has no CUDA support";
}

}  // namespace ep4j::ucx
