// The native methods of Natives.java, which describes them.
#include <cstring>
#include <iterator>
#include <new>
#include <vector>

#include "frame.h"
#include "java.h"
#include "results.h"
#include "runtime/callback.h"
#include "runtime/program.h"

namespace ep4j::java {
namespace {

// Runs the body of a native method. No C++ exception may pass through the JVM.
template <typename Body>
auto guarded(JNIEnv* env, Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    if (const jclass type = env->FindClass("java/lang/OutOfMemoryError")) {
      env->ThrowNew(type, "libep4j.so is out of memory, or the caller's function threw an exception");
    }
    return decltype(body())();
  }
}

std::vector<char> copy_of(JNIEnv* env, jbyteArray array) {
  const jsize length = env->GetArrayLength(array);
  std::vector<char> bytes(static_cast<size_t>(length));
  env->GetByteArrayRegion(array, 0, length, reinterpret_cast<jbyte*>(bytes.data()));
  return bytes;
}

jbyteArray read(JNIEnv* env, jclass, jlong address, jint bytes) {
  const jbyteArray array = env->NewByteArray(bytes);
  if (array != nullptr) env->SetByteArrayRegion(array, 0, bytes, reinterpret_cast<const jbyte*>(address));
  return array;
}

jbyteArray read_text(JNIEnv* env, jclass, jlong address) {
  return read(env, nullptr, address, static_cast<jint>(std::strlen(reinterpret_cast<const char*>(address))));
}

void write(JNIEnv* env, jclass, jlong address, jbyteArray bytes) {
  env->GetByteArrayRegion(bytes, 0, env->GetArrayLength(bytes), reinterpret_cast<jbyte*>(address));
}

jlong keep(JNIEnv* env, jclass, jobject frame, jbyteArray bytes) {
  return guarded(env, [&] {
    return reinterpret_cast<jlong>(Frame::of(env, frame).returned().emplace_back(copy_of(env, bytes)).data());
  });
}

void set_error(JNIEnv* env, jclass, jbyteArray texts, jlongArray details, jintArray culprits) {
  guarded(env, [&] {
    const std::vector<char> all = copy_of(env, texts);
    const char* position = all.data();
    const auto next_text = [&] { return std::exchange(position, position + std::strlen(position) + 1); };
    Error error;
    error.message = next_text();
    error.fault_kind = next_text();
    for (jsize index = 0; index < env->GetArrayLength(details); index++) {
      jlong value;
      env->GetLongArrayRegion(details, index, 1, &value);
      error.details.emplace_back(next_text(), value);
    }
    const jsize culprit_count = env->GetArrayLength(culprits);
    error.culprits.resize(static_cast<size_t>(culprit_count));
    env->GetIntArrayRegion(culprits, 0, culprit_count, error.culprits.data());
    thread_results().error = std::move(error);
  });
}

jint all_gather(JNIEnv* env, jclass, jlong function, jlong context, jbyteArray mine, jbyteArray all, jdouble seconds) {
  return guarded(env, [&] {
    const std::vector<char> sent = copy_of(env, mine);
    std::vector<char> received = copy_of(env, all);
    // What the function needs, such as an interpreter or MPI, may be gone by the time that the program exits.
    const int32_t status = runtime::is_exiting() ? 1 : runtime::call_program([&] {
      return reinterpret_cast<decltype(ep4j_options::all_gather)>(function)(
          reinterpret_cast<void*>(context), sent.data(), received.data(), sent.size(), seconds);
    });
    env->SetByteArrayRegion(all, 0, env->GetArrayLength(all), reinterpret_cast<const jbyte*>(received.data()));
    return status;
  });
}

template <typename Function>
JNINativeMethod method(const char* name, const char* signature, Function* function) {
  return {const_cast<char*>(name), const_cast<char*>(signature), reinterpret_cast<void*>(function)};
}

}  // namespace

bool register_natives(JNIEnv* env, jclass natives) {
  const JNINativeMethod methods[] = {
      method("read", "(JI)[B", read),
      method("readText", "(J)[B", read_text),
      method("write", "(J[B)V", write),
      method("keep", "(Ljava/nio/ByteBuffer;[B)J", keep),
      method("setError", "([B[J[I)V", set_error),
      method("allGather", "(JJ[B[BD)I", all_gather),
  };
  return env->RegisterNatives(natives, methods, std::size(methods)) == JNI_OK;
}

}  // namespace ep4j::java
