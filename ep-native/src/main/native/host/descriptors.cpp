// Passes file descriptors between the processes of one user, over an abstract Unix socket.
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "host.h"
#include "posix.h"

namespace ep::host {
namespace {

// The most clients that may be connected without having sent a token. One more closes the oldest connection.
constexpr size_t kMaxPendingClients = 256;
constexpr int kFetchSeconds = 30;
constexpr size_t kMaxTokenBytes = 64;

void set_timeouts(int socket, int seconds) {
  const timeval limit{seconds, 0};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

// A one-byte message with room for one file descriptor.
struct Message {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{nullptr, 0, &data, 1, control, sizeof control, 0};
};

// Serves descriptors from its own thread, for as long as any is exported. It never blocks on one client.
class DescriptorServer {
 public:
  DescriptorServer() : listener_(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")) {
    // An address with no path makes the kernel pick a free abstract name.
    sockaddr_un address{AF_UNIX, {}};
    socklen_t length = sizeof address;
    checked(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof(sa_family_t)), "bind");
    checked(getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &length), "getsockname");
    checked(listen(listener_.get(), SOMAXCONN), "listen");
    name_.assign(address.sun_path + 1, length - offsetof(sockaddr_un, sun_path) - 1);
    thread_ = std::thread([this] { serve(); });
    closeInChildren(listener_.get());
  }

  ~DescriptorServer() {
    stopping_ = true;
    shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
    closeDescriptor(listener_.release());
  }

  const std::string& name() const { return name_; }

  void add(const std::string& token, int fd) {
    const std::lock_guard lock(mutex_);
    exported_[token] = fd;
  }

  // Returns true if no exported descriptor is left.
  bool remove(const std::string& token) {
    const std::lock_guard lock(mutex_);
    exported_.erase(token);
    return exported_.empty();
  }

 private:
  void serve() {
    std::list<Descriptor> pending;
    std::vector<pollfd> events;
    while (!stopping_) {
      events.assign(1, {listener_.get(), POLLIN, 0});
      for (const Descriptor& client : pending) events.push_back({client.get(), POLLIN, 0});
      // The poll has a timeout because in some sandboxes shutting down a listener does not wake the poll.
      if (poll(events.data(), events.size(), 200) <= 0) continue;
      auto event = events.begin() + 1;
      pending.remove_if([&](const Descriptor& client) {
        const bool readable = event++->revents != 0;
        if (readable) serve_request(client.get());
        return readable;
      });
      if (events[0].revents != 0 && !stopping_) accept_client(pending);
    }
  }

  void accept_client(std::list<Descriptor>& pending) {
    Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (client.get() < 0) {
      poll(nullptr, 0, 10);  // The process may be out of descriptors. Pause; the client's wait is bounded.
      return;
    }
    ucred peer{};
    socklen_t length = sizeof peer;
    if (getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0 || peer.uid != geteuid()) return;
    if (pending.size() == kMaxPendingClients) pending.pop_front();
    pending.emplace_back(client.release());
  }

  void serve_request(int client) {
    char token[kMaxTokenBytes];
    const ssize_t bytes = retry_on_eintr([&] { return recv(client, token, sizeof token, 0); });
    if (bytes <= 0) return;
    const std::lock_guard lock(mutex_);
    const auto entry = exported_.find(std::string(token, bytes));
    if (entry == exported_.end()) return;
    Message message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(rights), &entry->second, sizeof(int));
    retry_on_eintr([&] { return sendmsg(client, &message.header, MSG_NOSIGNAL); });
  }

  Descriptor listener_;
  std::string name_;
  std::mutex mutex_;
  std::map<std::string, int> exported_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

std::mutex server_mutex;
// The server is not destroyed at exit, because its thread may be serving a request then.
DescriptorServer* server = nullptr;

}  // namespace

std::string exportDescriptor(const std::string& token, int fd) {
  const std::lock_guard lock(server_mutex);
  if (server == nullptr) server = new DescriptorServer();
  server->add(token, fd);
  return server->name();
}

void revokeDescriptor(const std::string& token) {
  const std::lock_guard lock(server_mutex);
  if (server != nullptr && server->remove(token)) delete std::exchange(server, nullptr);
}

int fetchDescriptor(const std::string& socket_name, const std::string& token) {
  sockaddr_un address{AF_UNIX, {}};
  const size_t name_bytes = socket_name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const Descriptor client(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"));
  set_timeouts(client.get(), kFetchSeconds);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name_bytes);
  checked(retry_on_eintr([&] { return connect(client.get(), reinterpret_cast<sockaddr*>(&address), length); }),
          "connecting to the owner's Unix socket");
  checked(retry_on_eintr([&] { return send(client.get(), token.data(), token.size(), MSG_NOSIGNAL); }),
          "asking the owner");
  Message message;
  const ssize_t bytes =
      checked(retry_on_eintr([&] { return recvmsg(client.get(), &message.header, MSG_CMSG_CLOEXEC); }),
              "waiting for the owner");
  const cmsghdr* rights = bytes > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
    throw std::runtime_error("the owner gave no descriptor: it has closed the memory, or runs as another user");
  }
  int fd;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  return fd;
}

}  // namespace ep::host
