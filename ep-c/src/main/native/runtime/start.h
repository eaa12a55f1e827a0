// Starts the JVM.
#pragma once

#include <jni.h>

namespace ep4j::runtime {

// The outcome of the one start that a process gets. Neither field is ever freed.
struct Started {
  JavaVM* vm;           // Is null if the start failed.
  const char* failure;  // Then says why.
};

// Starts the JVM at the first call, on a thread of its own. Other threads that call meanwhile wait.
const Started& start_jvm();

}  // namespace ep4j::runtime
