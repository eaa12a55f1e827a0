#include "signals.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "ep4j.h"
#include "imports.h"

namespace ep4j::runtime {
namespace {

constexpr int kFaultSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// The JDK wakes a thread that is blocked on a socket with SIGRTMAX - 2.
int wakeup_signal() { return SIGRTMAX - 2; }

// Is null before the JVM starts, and in a forked child.
std::atomic<FaultHandler*> jvm_handler{nullptr};

// A library that was loaded later can replace ep4j's handler, and then call or restore the handler that it found. So
// each time that ep4j takes a signal back, it installs the handler of a new level, and each level has its own action of
// the program's.
constexpr int kLevels = 8;
struct sigaction program_actions[kLevels][NSIG];
int latest_level[NSIG];

void run_program_action(struct sigaction& action, int number, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  const struct sigaction chosen = action;
  if (chosen.sa_handler == SIG_IGN && !is_fault) return;
  if (chosen.sa_handler == SIG_DFL || chosen.sa_handler == SIG_IGN) {
    signal(number, SIG_DFL);
    // A fault happens again when the handler returns.
    if (!is_fault) raise(number);
    return;
  }
  if (chosen.sa_flags & SA_RESETHAND) action.sa_handler = SIG_DFL;
  sigset_t blocked = chosen.sa_mask;
  if (!(chosen.sa_flags & SA_NODEFER)) sigaddset(&blocked, number);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  chosen.sa_flags& SA_SIGINFO ? chosen.sa_sigaction(number, info, context) : chosen.sa_handler(number);
}

template <int kLevel>
void handle_fault(int number, siginfo_t* info, void* context) {
  FaultHandler* jvm = jvm_handler;
  if (jvm == nullptr || info->si_code <= 0 || jvm(number, info, context, 0) == 0) {
    run_program_action(program_actions[kLevel][number], number, info, context);
  }
}

constexpr void (*kHandlers[kLevels])(int, siginfo_t*, void*) = {handle_fault<0>, handle_fault<1>, handle_fault<2>,
                                                                handle_fault<3>, handle_fault<4>, handle_fault<5>,
                                                                handle_fault<6>, handle_fault<7>};

// Returns kLevels if the action is not ep4j's.
int level_of(const struct sigaction& action) {
  return static_cast<int>(std::find(kHandlers, kHandlers + kLevels, action.sa_sigaction) - kHandlers);
}

void install_handler(int number, int level) {
  struct sigaction action {};
  action.sa_sigaction = kHandlers[level];
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  // The program's other handlers must not run inside the JVM's.
  sigfillset(&action.sa_mask);
  for (const int fault : kFaultSignals) sigdelset(&action.sa_mask, fault);
  sigaction(number, &action, nullptr);
}

// Makes sure that a handler of ep4j's is installed, and returns the program's action behind it.
struct sigaction& take_signal(int number) {
  struct sigaction installed;
  sigaction(number, nullptr, &installed);
  int level = level_of(installed);
  if (level == kLevels) {
    level = latest_level[number] = (latest_level[number] + 1) % kLevels;
    program_actions[level][number] = installed;
  }
  install_handler(number, level);
  return program_actions[level][number];
}

bool is_shared(int number) {
  return jvm_handler != nullptr && std::count(std::begin(kFaultSignals), std::end(kFaultSignals), number) != 0;
}

int program_sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  if (!is_shared(number)) return sigaction(number, action, previous);
  struct sigaction& current = take_signal(number);
  const struct sigaction replaced = current;
  if (action != nullptr && level_of(*action) != kLevels) {
    install_handler(number, level_of(*action));
  } else if (action != nullptr) {
    current = *action;
  }
  if (previous != nullptr) *previous = replaced;
  return 0;
}

sighandler_t set_program_handler(int number, sighandler_t handler, int flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  program_sigaction(number, &action, &action);
  return action.sa_handler;
}

sighandler_t program_signal(int number, sighandler_t handler) {
  return is_shared(number) ? set_program_handler(number, handler, SA_RESTART) : signal(number, handler);
}

// This is what signal() means in a program that was compiled as strict ISO C.
sighandler_t program_sysv_signal(int number, sighandler_t handler) {
  constexpr int kFlags = static_cast<int>(SA_RESETHAND | SA_NODEFER);
  return is_shared(number) ? set_program_handler(number, handler, kFlags) : sysv_signal(number, handler);
}

}  // namespace

void share_fault_signals(FaultHandler* handler) {
  jvm_handler = handler;
  ep4j_chain_signal_handlers();
}

void return_fault_signals() {
  if (jvm_handler.exchange(nullptr) == nullptr) return;
  for (const int number : kFaultSignals) sigaction(number, &take_signal(number), nullptr);
}

int suspend_signal() { return SIGRTMAX - 3; }

int jvm_sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  if (number == wakeup_signal() || number == suspend_signal()) return sigaction(number, action, previous);
  if (previous != nullptr) *previous = {};
  return 0;
}

int jvm_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*), void* argument) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (const int number : kFaultSignals) sigdelset(&blocked, number);
  for (const int number : {SIGABRT, SIGSYS, SIGTRAP, wakeup_signal(), suspend_signal()}) sigdelset(&blocked, number);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const int error = pthread_create(thread, attributes, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

}  // namespace ep4j::runtime

void ep4j_chain_signal_handlers(void) {
  using namespace ep4j::runtime;
  if (jvm_handler == nullptr) return;
  for (const int number : kFaultSignals) take_signal(number);
  redirect_other_imports(
      {{"sigaction", program_sigaction}, {"signal", program_signal}, {"__sysv_signal", program_sysv_signal}});
}
