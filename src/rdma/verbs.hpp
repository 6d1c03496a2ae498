// Ownership and failure for ibverbs calls. Failures are exceptions up to the plugin's edge.
#pragma once

#include <infiniband/verbs.h>
#include <moeferry/comm.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

namespace moeferry::rdma {

struct Error : std::runtime_error {
  Error(moeferry_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  moeferry_status status;
};

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

// Takes the result of a verb that returns an error number.
inline void check(int error, const char* what) {
  if (!error) return;
  throw Error(MOEFERRY_ERROR_PLUGIN,
              std::string("ibverbs cannot ") + what + " (" + std::strerror(error < 0 ? errno : error) +
                  "); check the device with ibv_devinfo, or name another in MOEFERRY_RDMA_DEVICE");
}

template <class T>
Owned<T> own(T* object, int (*destroy)(T*), const char* what) {
  if (!object) check(-1, what);
  return {object, destroy};
}

}  // namespace moeferry::rdma
