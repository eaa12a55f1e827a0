// A client of the descriptor socket that a test has opened. It opens idle connections, and then sends junk, the correct
// token as another user, and the correct token. It prints how many answers each kind of request got, and keeps the idle
// connections open until its standard input ends.
//
// usage: descriptor_client SOCKET_NAME TOKEN
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

static int connect_to(const std::string& name) {
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 100);
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  if (connect(fd, reinterpret_cast<sockaddr*>(&address), length) < 0) perror("connect"), exit(1);
  return fd;
}

static int gets_answer(const std::string& name, const std::string& request) {
  const int fd = connect_to(name);
  send(fd, request.data(), request.size(), MSG_NOSIGNAL);
  char byte;
  const bool answered = recv(fd, &byte, 1, 0) > 0;
  close(fd);
  return answered;
}

int main(int, char** arguments) {
  alarm(60);
  const std::string name = arguments[1], token = arguments[2];
  for (int i = 0; i < 400; ++i) connect_to(name);
  std::mt19937 random(1);
  int junk = gets_answer(name, token.substr(1)) + gets_answer(name, token + token + token);
  for (int i = 0; i < 200; ++i) {
    std::string request(random() % 200, ' ');
    for (char& byte : request) byte = static_cast<char>(random());
    junk += gets_answer(name, request);
  }
  constexpr uid_t kNobody = 65534;
  if (seteuid(kNobody) < 0) perror("seteuid"), exit(1);
  const int other = gets_answer(name, token);
  if (seteuid(0) < 0) perror("seteuid"), exit(1);
  printf("junk: %d, another user: %d, the right token: %d\n", junk, other, gets_answer(name, token));
  fflush(stdout);
  getchar();
}
