// The SYCL plugin, for Intel's GPUs. It has run on the CPU's OpenCL device, and not on a GPU.
#include <cstdlib>
#include <vector>

#include "internal/error.hpp"
#include "route.hpp"
#include "rows.hpp"

namespace moeferry::xpu {
namespace {

// Level Zero's GPUs, in the order that torch has them. ONEAPI_DEVICE_SELECTOR may choose any others.
std::vector<sycl::queue>& own_queues() {
  static auto& queues = *[] {
    auto* found = new std::vector<sycl::queue>;  // Never destroyed, as the runtime may be gone by then.
    const bool is_chosen = std::getenv("ONEAPI_DEVICE_SELECTOR");
    for (const sycl::device& device : sycl::device::get_devices()) {
      if (is_chosen || (device.is_gpu() && device.get_backend() == sycl::backend::ext_oneapi_level_zero)) {
        found->emplace_back(device, sycl::property::queue::in_order());
      }
    }
    return found;
  }();
  return queues;
}

sycl::queue& own_queue(int32_t device) {
  if (own_queues().empty()) {
    fail(MOEFERRY_ERROR_PLUGIN,
         "there is no device for xpu; check that an Intel GPU and its Level Zero driver are present");
  }
  if (size_t(device) >= own_queues().size()) {
    fail(MOEFERRY_ERROR_PLUGIN, "there is no device xpu:", device, "; this process sees ",
         own_queues().size());
  }
  return own_queues()[device];
}

// A caller with no queue could not wait for the work, and one that is out of order would not keep its place.
template <class Args, void (*operation)(const Args&, sycl::queue&)>
moeferry_status on_queue(const Args* args, moeferry_queue given, moeferry_message* message) {
  return guarded<MOEFERRY_ERROR_PLUGIN>(message, [&] {
    sycl::queue& queue = given.stream ? *static_cast<sycl::queue*>(given.stream) : own_queue(given.device);
    if (!queue.is_in_order()) queue.ext_oneapi_submit_barrier();
    operation(*args, queue);
    if (!queue.is_in_order()) queue.ext_oneapi_submit_barrier();
    if (!given.stream) queue.wait_and_throw();
  });
}

// SYCL copies to and from any host memory, so this is not pinned.
void pin(const moeferry_pin_args& args, sycl::queue&) {
  if (!(*args.memory = std::malloc(args.bytes))) throw std::bad_alloc();
}

void copy(const moeferry_copy_args& args, sycl::queue& queue) {
  const bool packed = args.from.stride == args.row_bytes && args.to.stride == args.row_bytes;
  const int64_t step = packed ? args.rows : 1;
  for (int64_t row = 0; row < args.rows; row += step) {
    queue.memcpy(args.to.data + row * args.to.stride, args.from.data + row * args.from.stride,
                 step * args.row_bytes);
  }
  queue.wait_and_throw();
}

moeferry_status check(int32_t device, moeferry_message* message) {
  return guarded<MOEFERRY_ERROR_PLUGIN>(message, [&] { own_queue(device); });
}

moeferry_status probe(moeferry_message* message) {
  return guarded<MOEFERRY_ERROR_PLUGIN>(message, [&] {
    const std::string name = own_queue(0).get_device().get_info<sycl::info::device::name>();
    std::snprintf(message->text, sizeof message->text, "runs on xpu:0 (%s), devices: %zu", name.c_str(),
                  own_queues().size());
  });
}

const moeferry_backend kBackend = {scratch_size,
                                   on_queue<moeferry_route_args, route>,
                                   on_queue<moeferry_dispatch_args, dispatch>,
                                   on_queue<moeferry_weighted_args, combine>,
                                   on_queue<moeferry_weighted_args, dispatch_weighted>,
                                   on_queue<moeferry_weighted_args, dot_rows>,
                                   on_queue<moeferry_pin_args, pin>,
                                   std::free,
                                   on_queue<moeferry_copy_args, copy>,
                                   check};
const moeferry_plugin kPlugin = {MOEFERRY_PLUGIN_ABI,    "xpu", MOEFERRY_VERSION, MOEFERRY_BUILT_WITH,
                                 MOEFERRY_ARCHITECTURES, probe, &kBackend};

}  // namespace
}  // namespace moeferry::xpu

const moeferry_plugin* moeferry_plugin_entry() { return &moeferry::xpu::kPlugin; }
