// Starts the JVM, and attaches threads to it.
#pragma once

#include <jni.h>

namespace ep4j::runtime {

// Returns this thread's JNIEnv. Otherwise it returns null and sets the message, which is never freed.
JNIEnv* attach(const char** message);

}  // namespace ep4j::runtime
