// Host memory that a group keeps between calls.
#pragma once

#include <memory>

#include "core/argument.hpp"

namespace moeferry {

// Grows, and never shrinks. Its contents are lost when it grows.
class Buffer {
 public:
  char* reserve(int64_t bytes);

 private:
  std::unique_ptr<char, void (*)(void*)> memory_{nullptr, nullptr};
  int64_t bytes_ = -1;
};

// Stands in for a GPU array, in pinned memory. A CPU array stands for itself.
class Staging {
 public:
  moeferry_matrix place_for(const Argument& array);
  moeferry_matrix fetch(const Argument& array, void* stream);
  // Copies what was written at place_for(array) into the array.
  void deliver(const Argument& array, void* stream);

 private:
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, nullptr};
  int64_t bytes_ = 0;
  int32_t device_type_ = 0;
};

}  // namespace moeferry
