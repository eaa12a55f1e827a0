// Finds the bundle, and makes the JVM's options.
#pragma once

#include <string>
#include <vector>

namespace ep4j::runtime {

// Returns the folder that has lib/libep4j.so and runtime/. Throws if it cannot be found.
std::string bundle_folder();

// Throws if the bundle has no list of options.
std::vector<std::string> jvm_options(const std::string& bundle);

}  // namespace ep4j::runtime
