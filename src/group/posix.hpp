// Small helpers over system calls, for the built-in store and transport.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "internal/error.hpp"
#include "internal/system.hpp"

namespace moeferry {

class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  operator int() const { return descriptor_; }

 private:
  int descriptor_;
};

[[noreturn]] inline void fail_with_errno(const std::string& what, const char* fix) {
  fail(MOEFERRY_ERROR_GROUP, "cannot ", what, " (", std::strerror(errno), "); ", fix);
}

}  // namespace moeferry
