// Ownership and failure for ibverbs calls. Failures are exceptions up to the plugin's edge.
#pragma once

#include <infiniband/verbs.h>
#include <moeferry/comm.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <string>

#include "internal/error.hpp"

namespace moeferry::rdma {

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

// Takes the result of a verb that returns an error number.
inline void check(int error, const char* what) {
  if (!error) return;
  fail(MOEFERRY_ERROR_PLUGIN, "ibverbs cannot ", what, " (", std::strerror(error < 0 ? errno : error),
       "); check the device with ibv_devinfo, or name another in MOEFERRY_RDMA_DEVICE");
}

template <class T>
Owned<T> own(T* object, int (*destroy)(T*), const char* what) {
  if (!object) check(-1, what);
  return {object, destroy};
}

}  // namespace moeferry::rdma
