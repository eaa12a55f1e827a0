// The native side of Program.java, through which the JVM reaches the program that it runs in.
#pragma once

#include <jni.h>

#include <string>

namespace ep4j::runtime {

// Binds and starts Program.java in a new JVM. Returns what went wrong, or nothing.
std::string connect_program(JNIEnv* env);

// Returns whether the program is exiting, so that its functions and their contexts may be gone.
bool is_exiting();

}  // namespace ep4j::runtime
