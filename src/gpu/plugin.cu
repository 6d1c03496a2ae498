// The CUDA or ROCm plugin: checks the device, selects it, and launches the kernels.
//
// This is the only translation unit. Beside include/, it needs three string macros: MOEFERRY_VERSION,
// MOEFERRY_BUILT_WITH, and MOEFERRY_ARCHITECTURES, the code that it is compiled to ("sm_90 compute_90",
// "gfx942").
#include "combine.cuh"
#include "dispatch.cuh"
#include "dot.cuh"
#include "route.cuh"
#include "transfer.cuh"

namespace moeferry::gpu {
namespace {

template <class... Values>
moeferry_status fail(moeferry_message* message, const char* format, Values... values) {
  std::snprintf(message->text, sizeof message->text, format, values...);
  return MOEFERRY_ERROR_PLUGIN;
}

moeferry_status explain(Error error, moeferry_message* message) {
  if (error == GPU(Success)) return MOEFERRY_OK;
  const char* format = "the %s runtime failed with error %d (%s); earlier work on this GPU can be the cause";
  if (error == GPU(ErrorNoDevice)) {
    format =
        "there is no device for %s (error %d: %s); check that a GPU is present and visible to this process";
  } else if (error == GPU(ErrorInsufficientDriver)) {
    format =
        "there is no driver for %s, or it is too old (error %d: %s); install one for " MOEFERRY_BUILT_WITH;
  }
  return fail(message, format, kName, static_cast<int>(error), GPU(GetErrorString)(error));
}

// Asked before any launch, because the runtimes name neither the GPU nor the code when they don't match.
moeferry_status check_device(int device, ArchName& arch, moeferry_message* message) {
  int count = 0;
  if (const Error error = GPU(GetDeviceCount)(&count)) return explain(error, message);
  if (count == 0) return explain(GPU(ErrorNoDevice), message);
  if (device < 0 || device >= count) {
    return fail(message, "there is no device %s:%d; this process sees %d", kName, device, count);
  }
  if (const Error error = get_arch(device, arch)) return explain(error, message);

  char list[] = MOEFERRY_ARCHITECTURES, *rest = list;
  while (const char* code = strsep(&rest, " ")) {
    if (runs_on(code, arch)) return MOEFERRY_OK;
  }
  return fail(message, "%s:%d is %s, but the plugin was built for %s; install a moeferry-%s that covers it",
              kName, device, arch, MOEFERRY_ARCHITECTURES, kName);
}

moeferry_status check(int32_t device, moeferry_message* message) {
  ArchName arch;
  return check_device(device, arch, message);
}

// Usable if any GPU is. It makes no context, so it takes no GPU memory.
moeferry_status probe(moeferry_message* message) {
  int count = 0;
  if (const Error error = GPU(GetDeviceCount)(&count)) return explain(error, message);
  if (count == 0) return explain(GPU(ErrorNoDevice), message);
  for (int device = 0; device < count; ++device) {
    ArchName arch;
    if (check_device(device, arch, message) != MOEFERRY_OK) continue;
    std::snprintf(message->text, sizeof message->text, "runs on %s:%d (%s), devices: %d", kName, device, arch,
                  count);
    return MOEFERRY_OK;
  }
  return MOEFERRY_ERROR_PLUGIN;
}

template <class Args, Error (*operation)(const Args&, Stream)>
moeferry_status on_device(const Args* args, moeferry_queue queue, moeferry_message* message) {
  int previous = 0;
  if (const Error error = GPU(GetDevice)(&previous)) return explain(error, message);
  const Stream stream = static_cast<Stream>(queue.stream);
  if (previous == queue.device) return explain(operation(*args, stream), message);

  if (const Error error = GPU(SetDevice)(queue.device)) return explain(error, message);
  const Error launched = operation(*args, stream);
  const Error restored = GPU(SetDevice)(previous);
  return explain(launched ? launched : restored, message);
}

}  // namespace
}  // namespace moeferry::gpu

const moeferry_plugin* moeferry_plugin_entry() {
  using namespace moeferry::gpu;
  static const moeferry_backend backend = {scratch_size,
                                           on_device<moeferry_route_args, route>,
                                           on_device<moeferry_dispatch_args, dispatch>,
                                           on_device<moeferry_weighted_args, combine>,
                                           on_device<moeferry_weighted_args, dispatch_weighted>,
                                           on_device<moeferry_weighted_args, dot_rows>,
                                           on_device<moeferry_pin_args, pin>,
                                           unpin,
                                           on_device<moeferry_copy_args, copy>,
                                           check};
  static const moeferry_plugin plugin = {MOEFERRY_PLUGIN_ABI,    kName, MOEFERRY_VERSION, MOEFERRY_BUILT_WITH,
                                         MOEFERRY_ARCHITECTURES, probe, &backend};
  return &plugin;
}

moeferry_status moeferry_plugin_combine_backward(const moeferry_backward_args* args, moeferry_queue queue,
                                                 moeferry_message* message) {
  using namespace moeferry::gpu;
  return on_device<moeferry_backward_args, combine_backward>(args, queue, message);
}
