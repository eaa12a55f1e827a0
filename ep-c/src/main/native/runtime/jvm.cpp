#include "jvm.h"

#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>

#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace ep4j::runtime {
namespace {

JavaVM* vm = nullptr;
const char* failure = "ep4j's Java runtime does not start";
pthread_key_t attached;

void start() {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&start), &self);
  std::string lib = realpath(self.dli_fname, nullptr);
  lib.resize(lib.rfind('/'));
  void* library = dlopen((lib + "/../runtime/lib/server/libjvm.so").c_str(), RTLD_NOW);
  if (library == nullptr) return;
  std::string path = "-Djava.class.path=";
  glob_t jars;
  glob((lib + "/*.jar").c_str(), 0, nullptr, &jars);
  for (size_t i = 0; i < jars.gl_pathc; ++i) path += std::string(i ? ":" : "") + jars.gl_pathv[i];
  globfree(&jars);
  std::vector<std::string> texts = {path,
                                    "-Xrs",
                                    "-Xms16m",
                                    "-Xss8m",
                                    "-XX:+UseSerialGC",
                                    "-XX:-UsePerfData",
                                    "-Dguice_bytecode_gen_option=DISABLED",
                                    "-Dorg.bytedeco.javacpp.pathsFirst=true"};
  std::vector<JavaVMOption> options;
  for (std::string& text : texts) options.push_back({text.data(), nullptr});
  JavaVMInitArgs args{JNI_VERSION_10, static_cast<jint>(options.size()), options.data(), JNI_FALSE};
  void* env;
  if (reinterpret_cast<decltype(&JNI_CreateJavaVM)>(dlsym(library, "JNI_CreateJavaVM"))(&vm, &env, &args) != JNI_OK) {
    vm = nullptr;
    return;
  }
  vm->DetachCurrentThread();
  pthread_key_create(&attached, [](void*) { vm->DetachCurrentThread(); });
}

}  // namespace

JNIEnv* attach(const char** message) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { std::thread(start).join(); });
  void* env = nullptr;
  *message = failure;
  if (vm == nullptr) return nullptr;
  if (vm->GetEnv(&env, JNI_VERSION_10) != JNI_OK && vm->AttachCurrentThreadAsDaemon(&env, nullptr) == JNI_OK) {
    pthread_setspecific(attached, env);
  }
  return static_cast<JNIEnv*>(env);
}

}  // namespace ep4j::runtime
