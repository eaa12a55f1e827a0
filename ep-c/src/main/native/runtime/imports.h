// Redirects the calls that a loaded library makes into the C library.
//
// A JVM assumes that it owns its process: it installs signal handlers, sets the locale, exits on a bad option, and
// opens descriptors that survive exec. No option turns these off, and LD_PRELOAD cannot be asked of a caller.
#pragma once

#include <initializer_list>

namespace ep4j::runtime {

struct Redirect {
  template <typename Function>
  Redirect(const char* name, Function* replacement) : name(name), replacement(reinterpret_cast<void*>(replacement)) {}

  const char* name;
  void* replacement;
};

// Takes a handle from dlopen, and passes over the names that its library does not import. Returns false if the
// library's table of imports cannot be written.
bool redirect_imports(void* library, std::initializer_list<Redirect> redirects);

// Does the same for the program and for each library that it has loaded, except libep4j.so and the libraries that have
// been passed to redirect_imports.
void redirect_other_imports(std::initializer_list<Redirect> redirects);

}  // namespace ep4j::runtime
