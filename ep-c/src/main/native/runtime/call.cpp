#include "jvm.h"
#include "runtime.h"

namespace ep4j::runtime {
namespace {

thread_local Call* current = nullptr;

}  // namespace

Call::Call(ep4j_group* group, Nesting nesting) : group_(group), outer_(current) {
  current = this;
  if (nesting == Nesting::kRefused && outermost_on_group() != nullptr) {
    status_ = EP4J_ERROR_ILLEGAL_STATE;
    message_ = "this thread is inside another call on the group; make this call after that one has returned";
  } else if ((env_ = attach(&message_)) == nullptr) {
    status_ = EP4J_ERROR_SETUP_FAILED;
  }
}

Call::~Call() {
  current = outer_;
  if (deferred_ != nullptr) deferred_(group_);
}

Call* Call::outermost_on_group() const {
  Call* found = nullptr;
  for (Call* call = outer_; call != nullptr && group_ != nullptr; call = call->outer_) {
    if (call->group_ == group_) found = call;
  }
  return found;
}

bool Call::defer(ep4j_status (*function)(ep4j_group*)) {
  Call* outer = outermost_on_group();
  if (outer != nullptr) outer->deferred_ = function;
  return outer != nullptr;
}

}  // namespace ep4j::runtime
