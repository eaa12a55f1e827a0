// A UCP context for one-sided puts.
#pragma once

#include "library.hpp"

namespace ep4j::ucx {

class Context {
 public:
  // UCX reads its settings from the environment here, so a ScopedEnvironment must be in effect.
  Context() {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_RMA;
    ucp_context_h context;
    check(library().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, nullptr, &context), "open the device");
    context_.reset(context);
  }

  ucp_context_h get() const { return context_.get(); }

 private:
  Owned<ucp_context, &Library::ucp_cleanup> context_;
};

}  // namespace ep4j::ucx
