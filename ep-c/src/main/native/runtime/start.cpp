#include "start.h"

#include <dlfcn.h>
#include <langinfo.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "fork.h"
#include "imports.h"
#include "options.h"
#include "program.h"
#include "signals.h"

namespace ep4j::runtime {
namespace {

// A start takes a fraction of a second, but its files may be on a slow shared file system.
constexpr std::chrono::minutes kStartTimeout(5);
constexpr size_t kStackBytes = 8 << 20;

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  bool finished = false;
  Started outcome{};
  std::string output;  // What the JVM has printed during its start.
  std::string failure;
};

// It is never destroyed, because the JVM's threads outlive the program's static objects.
State& state = *new State;

void finish(JavaVM* vm, const std::string& cause = "") {
  const std::lock_guard lock(state.mutex);
  if (std::exchange(state.finished, true)) return;
  if (vm != nullptr) {
    std::fputs(state.output.c_str(), stderr);
  } else {
    state.output.erase(state.output.find_last_not_of('\n') + 1);
    state.failure = "ep4j's Java runtime does not start: " + cause +
                    (state.output.empty() ? "" : " (it said: " + state.output + ")");
  }
  state.outcome = {vm, state.failure.c_str()};
  state.changed.notify_all();
}

void fail(const std::string& cause) {
  finish(nullptr, cause + "; check EP_JAVA_OPTS, and keep libep4j.so in the lib folder of a complete bundle");
}

jint JNICALL print(FILE* stream, const char* format, va_list arguments) {
  const std::lock_guard lock(state.mutex);
  if (state.finished || (stream != stdout && stream != stderr)) return std::vfprintf(stream, format, arguments);
  char text[4096];
  const int length = std::vsnprintf(text, sizeof text, format, arguments);
  state.output += text;
  return length;
}

// A JVM that cannot start ends its process. Here its thread stops for good, and the caller gets an error.
void stop_unless_running() {
  fail("it gave up");
  while (state.outcome.vm == nullptr) pause();
}

void jvm_exit(int status) {
  stop_unless_running();
  _exit(status);
}

void jvm_abort() {
  stop_unless_running();
  std::abort();
}

// The variables that add options to every JVM are meant for the user's Java programs.
const char* jvm_getenv(const char* name) {
  static const std::string& suspend = *new std::string(std::to_string(suspend_signal()));
  if (std::strcmp(name, "_JAVA_SR_SIGNUM") == 0) return suspend.c_str();
  return std::strcmp(name, "JAVA_TOOL_OPTIONS") == 0 || std::strcmp(name, "_JAVA_OPTIONS") == 0 ? nullptr
                                                                                                : std::getenv(name);
}

// The program keeps its locale, and the JVM takes file names for UTF-8 in every locale.
const char* jvm_setlocale(int, const char*) { return "C"; }
const char* jvm_nl_langinfo(nl_item item) { return item == CODESET ? "UTF-8" : nl_langinfo(item); }

// Loading a library by its path also keeps LD_LIBRARY_PATH from supplying another JDK's.
void* load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  if (!redirect_imports(library, {{"sigaction", jvm_sigaction},
                                  {"pthread_create", jvm_pthread_create},
                                  {"socket", jvm_socket},
                                  {"socketpair", jvm_socketpair},
                                  {"accept", jvm_accept},
                                  {"open", jvm_open},
                                  {"open64", jvm_open},
                                  {"getenv", jvm_getenv},
                                  {"setlocale", jvm_setlocale},
                                  {"nl_langinfo", jvm_nl_langinfo}})) {
    throw std::runtime_error("the imports of " + path + " cannot be redirected");
  }
  return library;
}

template <typename Function>
Function* find(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(address);
}

JavaVM* create_jvm() {
  const std::string bundle = bundle_folder();
  std::vector<std::string> texts = jvm_options(bundle);
  void* jvm = load(bundle + "/runtime/lib/server/libjvm.so");
  redirect_imports(jvm, {{"exit", jvm_exit}, {"_exit", jvm_exit}, {"abort", jvm_abort}});
  for (const char* name : {"jimage", "java", "net", "nio"}) load(bundle + "/runtime/lib/lib" + name + ".so");
  share_fault_signals(find<FaultHandler>(jvm, "JVM_handle_linux_signal"));

  std::vector<JavaVMOption> options{{const_cast<char*>("vfprintf"), reinterpret_cast<void*>(print)}};
  for (std::string& text : texts) options.push_back({text.data(), nullptr});
  JavaVMInitArgs arguments{JNI_VERSION_10, static_cast<jint>(options.size()), options.data(), JNI_FALSE};
  JavaVM* vm;
  void* env;
  const jint error = find<decltype(JNI_CreateJavaVM)>(jvm, "JNI_CreateJavaVM")(&vm, &env, &arguments);
  if (error != JNI_OK) throw std::runtime_error("JNI_CreateJavaVM returned " + std::to_string(error));
  const std::string problem = connect_program(static_cast<JNIEnv*>(env));
  vm->DetachCurrentThread();
  if (!problem.empty()) throw std::runtime_error(problem);
  return vm;
}

void* run_start(void*) {
  if (dlopen("libjvm.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr) {
    finish(nullptr, "this process has a JVM already, and cannot have two; use ep4j's Java API, or another process");
    return nullptr;
  }
  try {
    finish(create_jvm());
  } catch (const std::exception& error) {
    fail(error.what());
  }
  return nullptr;
}

void start_and_wait() {
  watch_forks();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  if (const int error = jvm_pthread_create(&thread, &attributes, run_start, nullptr)) {
    finish(nullptr, std::string("there is no thread for it (") + std::strerror(error) + "); raise ulimit -u");
  }
  pthread_attr_destroy(&attributes);
  std::unique_lock lock(state.mutex);
  if (!state.changed.wait_for(lock, kStartTimeout, [] { return state.finished; })) {
    lock.unlock();
    fail("it was not ready after 5 minutes");
  }
}

}  // namespace

const Started& start_jvm() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_and_wait);
  return state.outcome;
}

}  // namespace ep4j::runtime
