#include "options.h"

#include <dirent.h>
#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace ep4j::runtime {
namespace {

// These come after lib/jvm.options, which ep shares, and before EP_JAVA_OPTS.
constexpr const char* kEmbeddedOptions[] = {
    "-Xrs",
    "-Xms16m",
    "-Xmx1g",
    // The program keeps its limit of open files, its working folder, and all of its first thread's stack.
    "-XX:-MaxFDLimit",
    "-XX:+ErrorFileToStderr",
    "-XX:-DumpReplayDataOnError",
    "-XX:+DisablePrimordialThreadGuardPages",
    // The JVM takes this for the size of the first thread's stack.
    "-Xss8m",
    "-XX:+AllowUserSignalHandlers",
    "-XX:+DisableAttachMechanism",
    // The bundle's native libraries are unpacked already.
    "-Dorg.bytedeco.javacpp.cacheLibraries=false",
    "-Dslf4j.provider=io.ep4j.internal.embedding.LogProvider",
    "-Dslf4j.internal.verbosity=WARN",
};

// The path is resolved when the library is loaded, since a relative one depends on the working folder.
struct OwnPath {
  OwnPath() {
    Dl_info library;
    if (dladdr(this, &library) == 0 || realpath(library.dli_fname, text) == nullptr) text[0] = 0;
  }
  char text[PATH_MAX];
} own_path;

std::vector<std::string> split(const char* text, const char* separators) {
  std::vector<std::string> parts;
  while (text != nullptr && *(text += std::strspn(text, separators)) != 0) {
    text += parts.emplace_back(text, std::strcspn(text, separators)).size();
  }
  return parts;
}

bool ends_with(const std::string& text, const std::string& end) {
  return text.size() >= end.size() && text.compare(text.size() - end.size(), end.size(), end) == 0;
}

// Takes a folder's name that is empty or ends in a slash.
std::vector<std::string> jars_in(const std::string& folder) {
  std::vector<std::string> jars;
  if (DIR* entries = opendir((folder + ".").c_str())) {
    while (const dirent* entry = readdir(entries)) {
      if (ends_with(entry->d_name, ".jar")) jars.push_back(folder + entry->d_name);
    }
    closedir(entries);
  }
  std::sort(jars.begin(), jars.end());
  return jars;
}

// The java command expands a `*` in the class path, but the JVM does not.
std::string class_path(const std::string& bundle) {
  std::vector<std::string> entries = split(std::getenv("EP_CLASSPATH"), ":");
  entries.insert(entries.begin(), bundle + "/lib/*");
  std::string path;
  for (const std::string& entry : entries) {
    const bool is_wildcard = ends_with("/" + entry, "/*");
    for (const std::string& part : is_wildcard ? jars_in(entry.substr(0, entry.size() - 1)) : std::vector{entry}) {
      path += (path.empty() ? "" : ":") + part;
    }
  }
  return path;
}

std::vector<std::string> read_options(const std::string& path) {
  FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) throw std::runtime_error(path + ": " + std::strerror(errno));
  std::vector<std::string> options;
  for (char line[PATH_MAX]; std::fgets(line, sizeof line, file) != nullptr;) {
    line[std::strcspn(line, "#")] = 0;
    for (const std::string& option : split(line, " \t\n")) options.push_back(option);
  }
  std::fclose(file);
  return options;
}

}  // namespace

std::string bundle_folder() {
  const std::string library = own_path.text;
  if (library.empty()) throw std::runtime_error("the path of libep4j.so is unknown");
  const std::string folder = library.substr(0, library.rfind('/', library.rfind('/') - 1));
  if (folder.find(':') != std::string::npos) {
    throw std::runtime_error("Java cannot load classes from " + folder + ", because that path has a colon");
  }
  return folder;
}

std::vector<std::string> jvm_options(const std::string& bundle) {
  std::vector<std::string> options = read_options(bundle + "/lib/jvm.options");
  options.insert(options.end(), {"-XX:+UnlockExperimentalVMOptions", "-Djava.class.path=" + class_path(bundle)});
  options.insert(options.end(), std::begin(kEmbeddedOptions), std::end(kEmbeddedOptions));
  for (const std::string& option : split(std::getenv("EP_JAVA_OPTS"), " \t\n")) options.push_back(option);
  return options;
}

}  // namespace ep4j::runtime
