// Shares the process's signals between the program and the JVM.
//
// The JVM raises the four fault signals, SIGSEGV, SIGBUS, SIGFPE and SIGILL, in normal operation. A handler of ep4j's
// therefore offers each fault to the JVM first, and passes the rest to the action that the program has chosen. The JVM
// gets no other signal, except for two real-time ones.
#pragma once

#include <pthread.h>
#include <signal.h>

namespace ep4j::runtime {

// JVM_handle_linux_signal, which returns non-zero for a fault that the JVM has raised and handled.
using FaultHandler = int(int number, siginfo_t* info, void* context, int abort_if_unknown);

// Installs ep4j's handler. From then on, the program's calls of sigaction() and signal() for a fault signal change only
// the action behind that handler.
void share_fault_signals(FaultHandler* jvm_handler);

// Gives a forked child, which has no JVM, the program's own actions.
void return_fault_signals();

// The signal with which a profiler inside the JVM suspends threads. It would be SIGUSR2.
int suspend_signal();

// These replace the functions that the JVM's libraries import.
int jvm_sigaction(int number, const struct sigaction* action, struct sigaction* previous);
// The new thread blocks the program's signals, so that they go to the program's threads. That includes SIGPIPE, so a
// write to a closed socket fails without ending the process.
int jvm_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*), void* argument);

}  // namespace ep4j::runtime
