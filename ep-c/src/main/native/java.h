// The classes of io.ep4j.internal.capi. A function that returns null leaves a Java exception pending.
#pragma once

#include <jni.h>

#include <cstddef>
#include <string>

#include "ep4j.h"

namespace ep4j::java {

// Returns a global reference to a new CFunction. The first call also registers the methods of Natives.
jobject new_function(JNIEnv* env, const char* name);

// Returns a global reference to a new Call, which reads and writes this memory.
jobject new_call(JNIEnv* env, void* frame, size_t bytes);

ep4j_status run(JNIEnv* env, jobject function, jobject call);

// Clears the pending exception, and describes it.
std::string take_exception(JNIEnv* env);

// Registers the native methods of the class Natives, and returns whether that worked. natives.cpp has them.
bool register_natives(JNIEnv* env, jclass natives);

}  // namespace ep4j::java
