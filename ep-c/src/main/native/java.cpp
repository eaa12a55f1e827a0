#include "java.h"

#include <atomic>

namespace ep4j::java {
namespace {

// Threads that race to set this up all find the same method.
std::atomic<jmethodID> run_method{nullptr};

// Deletes the local references that are made during its life.
class LocalReferences {
 public:
  explicit LocalReferences(JNIEnv* env) : env_(env), pushed_(env->PushLocalFrame(8) == JNI_OK) {}
  ~LocalReferences() {
    if (pushed_) env_->PopLocalFrame(nullptr);
  }
  LocalReferences(const LocalReferences&) = delete;
  LocalReferences& operator=(const LocalReferences&) = delete;

 private:
  JNIEnv* const env_;
  const bool pushed_;
};

jobject construct(JNIEnv* env, jclass type, const char* signature, jobject argument) {
  const jmethodID constructor = argument == nullptr ? nullptr : env->GetMethodID(type, "<init>", signature);
  const jobject object = constructor == nullptr ? nullptr : env->NewObject(type, constructor, argument);
  return env->ExceptionCheck() ? nullptr : env->NewGlobalRef(object);
}

}  // namespace

jobject new_function(JNIEnv* env, const char* name) {
  const LocalReferences references(env);
  const jclass type = env->FindClass("io/ep4j/internal/capi/CFunction");
  if (type == nullptr) return nullptr;
  if (run_method.load() == nullptr) {
    const jclass natives = env->FindClass("io/ep4j/internal/capi/Natives");
    if (natives == nullptr || !register_natives(env, natives)) return nullptr;
    const jmethodID method = env->GetMethodID(type, "run", "(Lio/ep4j/internal/capi/Call;)I");
    if (method == nullptr) return nullptr;
    run_method.store(method);
  }
  return construct(env, type, "(Ljava/lang/String;)V", env->NewStringUTF(name));
}

jobject new_call(JNIEnv* env, void* frame, size_t bytes) {
  const LocalReferences references(env);
  const jclass type = env->FindClass("io/ep4j/internal/capi/Call");
  if (type == nullptr) return nullptr;
  return construct(env, type, "(Ljava/nio/ByteBuffer;)V", env->NewDirectByteBuffer(frame, static_cast<jlong>(bytes)));
}

ep4j_status run(JNIEnv* env, jobject function, jobject call) {
  jvalue argument;
  argument.l = call;
  return env->CallIntMethodA(function, run_method.load(std::memory_order_relaxed), &argument);
}

std::string take_exception(JNIEnv* env) {
  const LocalReferences references(env);
  const jthrowable exception = env->ExceptionOccurred();
  env->ExceptionClear();
  std::string description = "no memory";
  if (exception == nullptr) return description;
  const jmethodID to_string = env->GetMethodID(env->GetObjectClass(exception), "toString", "()Ljava/lang/String;");
  const auto text = static_cast<jstring>(to_string == nullptr ? nullptr : env->CallObjectMethod(exception, to_string));
  if (const char* characters = env->ExceptionCheck() ? nullptr : env->GetStringUTFChars(text, nullptr)) {
    description = characters;
    env->ReleaseStringUTFChars(text, characters);
  }
  env->ExceptionClear();
  return description;
}

}  // namespace ep4j::java
