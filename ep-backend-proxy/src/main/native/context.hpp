// A UCP context for one-sided puts.
#pragma once

#include <sstream>
#include <string>

#include "library.hpp"

namespace ep4j::ucx {

class Context {
 public:
  // The settings are lines of NAME=VALUE, without the UCX_ prefix. They win over the environment.
  explicit Context(const std::string& settings) {
    const Library& ucx = library();
    ucp_config_t* read;
    check(ucx.ucp_config_read(nullptr, nullptr, &read), "read its environment");
    Owned<ucp_config_t, &Library::ucp_config_release> config(read);
    std::istringstream lines(settings);
    for (std::string name, value; std::getline(lines, name, '=') && std::getline(lines, value);) {
      check(ucx.ucp_config_modify(read, name.c_str(), value.c_str()), ("set " + name + " to " + value).c_str());
    }
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_RMA;
    ucp_context_h context;
    check(ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, read, &context), "open the device");
    context_.reset(context);
  }

  ucp_context_h get() const { return context_.get(); }

 private:
  Owned<ucp_context, &Library::ucp_cleanup> context_;
};

}  // namespace ep4j::ucx
