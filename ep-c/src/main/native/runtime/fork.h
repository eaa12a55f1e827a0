// Keeps the JVM's descriptors out of the program's children. A child that held a socket would hide its parent's death
// from the other ranks, and keep the parent's ports in use.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

namespace ep4j::runtime {

// Makes every child that is forked from now on close the JVM's sockets, and know that it was forked.
void watch_forks();

bool is_forked();

// These replace the functions that the JVM's libraries import. What they open is closed by exec.
int jvm_socket(int domain, int type, int protocol);
int jvm_socketpair(int domain, int type, int protocol, int sockets[2]);
int jvm_accept(int listener, sockaddr* address, socklen_t* length);
int jvm_open(const char* path, int flags, mode_t mode);

}  // namespace ep4j::runtime
