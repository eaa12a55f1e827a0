#include "program.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>

#include "callback.h"
#include "fork.h"
#include "runtime.h"

namespace ep4j::runtime {
namespace {

auto& logger = *new Callback<void(void*, int32_t, const char*)>;
std::atomic<int32_t> lowest_level{EP4J_LOG_WARNING};
std::atomic<bool> exiting{false};

jclass program_class;
jmethodID exit_method;

jint log_level(JNIEnv*, jclass) { return lowest_level; }

void log(JNIEnv* env, jclass, jint level, jbyteArray bytes) {
  std::string message(env->GetArrayLength(bytes), 0);
  env->GetByteArrayRegion(bytes, 0, static_cast<jsize>(message.size()), reinterpret_cast<jbyte*>(message.data()));
  if (level < lowest_level) return;
  if (exiting || !logger.run([&](auto* function, void* context) { function(context, level, message.c_str()); })) {
    // A logger's level is not meant for standard error.
    if (!exiting || level >= EP4J_LOG_WARNING) std::fprintf(stderr, "ep4j: %s\n", message.c_str());
  }
}

jbyteArray read_environment(JNIEnv* env, jclass) {
  std::string all;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) (all += *entry) += '\0';
  const auto length = static_cast<jsize>(all.size());
  const jbyteArray bytes = env->NewByteArray(length);
  if (bytes != nullptr) env->SetByteArrayRegion(bytes, 0, length, reinterpret_cast<const jbyte*>(all.data()));
  return bytes;
}

jboolean check_interrupt(JNIEnv*, jclass) { return Call::check_interrupt(); }

void chain_signal_handlers(JNIEnv*, jclass) { ep4j_chain_signal_handlers(); }

void close_groups() {
  // A thread that exits from a signal handler or a callback may be inside Java, and hold the locks that a close needs.
  if (exiting.exchange(true) || Call::is_in_progress() || callback_depth != 0) return;
  const Call call;
  if (JNIEnv* env = call.env()) {
    env->CallStaticVoidMethod(program_class, exit_method);
    env->ExceptionClear();
  }
}

void register_exit_handler(JNIEnv*, jclass) { std::atexit(close_groups); }

template <typename Function>
JNINativeMethod method(const char* name, const char* signature, Function* function) {
  return {const_cast<char*>(name), const_cast<char*>(signature), reinterpret_cast<void*>(function)};
}

std::string describe_exception(JNIEnv* env) {
  const jthrowable exception = env->ExceptionOccurred();
  env->ExceptionClear();
  const jmethodID to_string = env->GetMethodID(env->GetObjectClass(exception), "toString", "()Ljava/lang/String;");
  const auto text = static_cast<jstring>(env->CallObjectMethod(exception, to_string));
  if (env->ExceptionCheck()) return "an exception that cannot be described";
  const char* letters = env->GetStringUTFChars(text, nullptr);
  const std::string description = letters == nullptr ? "no memory" : letters;
  env->ReleaseStringUTFChars(text, letters);
  return description;
}

}  // namespace

std::string connect_program(JNIEnv* env) {
  const JNINativeMethod methods[] = {
      method("logLevel", "()I", log_level),
      method("log", "(I[B)V", log),
      method("readEnvironment", "()[B", read_environment),
      method("checkInterrupt", "()Z", check_interrupt),
      method("chainSignalHandlers", "()V", chain_signal_handlers),
      method("registerExitHandler", "()V", register_exit_handler),
  };
  const jclass type = env->FindClass("io/ep4j/internal/embedding/Program");
  jmethodID start;
  if (type == nullptr || env->RegisterNatives(type, methods, std::size(methods)) != JNI_OK ||
      (start = env->GetStaticMethodID(type, "start", "(J)V")) == nullptr ||
      (exit_method = env->GetStaticMethodID(type, "exit", "()V")) == nullptr) {
    return describe_exception(env);
  }
  program_class = static_cast<jclass>(env->NewGlobalRef(type));
  void (*kernel_hook)() = [] { Call::check_interrupt(); };
  env->CallStaticVoidMethod(type, start, reinterpret_cast<jlong>(kernel_hook));
  return env->ExceptionCheck() ? describe_exception(env) : "";
}

bool is_exiting() { return exiting; }

}  // namespace ep4j::runtime

void ep4j_set_logger(void (*log)(void* context, int32_t level, const char* message), void* context, int32_t level) {
  using namespace ep4j::runtime;
  if (is_forked()) return;
  lowest_level = level == 0 ? EP4J_LOG_WARNING : level;
  logger.set(log, context);
}
