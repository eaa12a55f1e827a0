// Sets UCX's variables while a context and its worker are made, which is when UCX reads them.
//
// ucp_config_modify() would leave the environment alone, but the names that it takes for a transport's variables differ
// from version to version, and it ignores a wrong one. Those in the environment are stable and documented.
#pragma once

#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>

namespace ep4j::ucx {

class Environment {
 public:
  // The settings are lines of NAME=VALUE. Ranks in one process, whose settings differ, take turns.
  explicit Environment(const std::string& settings) : turn_(mutex()) {
    std::istringstream lines(settings);
    for (std::string name, value; std::getline(lines, name, '=') && std::getline(lines, value);) {
      const char* before = std::getenv(name.c_str());
      before_.emplace(name, before ? std::optional<std::string>(before) : std::nullopt);
      setenv(name.c_str(), value.c_str(), true);
    }
  }

  ~Environment() {
    for (const auto& [name, value] : before_) {
      value ? setenv(name.c_str(), value->c_str(), true) : unsetenv(name.c_str());
    }
  }

 private:
  static std::mutex& mutex() {
    static std::mutex shared;
    return shared;
  }

  std::lock_guard<std::mutex> turn_;
  std::map<std::string, std::optional<std::string>> before_;
};

}  // namespace ep4j::ucx
