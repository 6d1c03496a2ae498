#include "core/loader.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <iterator>
#include <map>
#include <mutex>
#include <string>

#include "core/error.hpp"
#include "core/plugin_file.hpp"
#include "cpu/backend.hpp"
#include "group/builtin.hpp"

namespace moeferry {
namespace {

constexpr int32_t kAnyDevice = -1, kRememberedDevices = 64;

struct Loaded {
  const moeferry_plugin* plugin = nullptr;
  const char* path = "";
  CombineBackward combine_backward = nullptr;

  const moeferry_backend& backend() const { return *static_cast<const moeferry_backend*>(plugin->functions); }
};

struct Entry {
  const char* name;
  const char* package;
  int32_t gpu_type = 0;
  Loaded packaged{};  // Guarded by `loading`.
  std::atomic<const Loaded*> chosen[kRememberedDevices]{};
};

Entry entries[] = {
    {"cpu", "libmoeferry", 0, {&cpu::plugin}},
    {"cuda", "moeferry-cuda", MOEFERRY_CUDA},
    {"rocm", "moeferry-rocm", MOEFERRY_ROCM},
    {"shm", "libmoeferry", 0, {&shm_plugin}},
    {"rpc", "moeferry-rpc"},
    {"rdma", "moeferry-rdma"},
    {"mpi", "moeferry-mpi"},
    {"xpu", "moeferry-xpu", MOEFERRY_XPU},
};
std::mutex loading;
std::atomic<moeferry_plugin_finder> finder{nullptr};

// The caller holds `loading`.
Loaded open(const Entry& entry, const std::string& path, const std::string& remedy) {
  static auto& opened = *new std::map<std::string, const moeferry_plugin*>;  // Callers keep these paths.
  const auto kept = opened.emplace(path, &open_plugin_file(entry.name, path, remedy)).first;
  void* both = dlsym(dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD), "moeferry_plugin_combine_backward");
  return {kept->second, kept->first.c_str(), reinterpret_cast<CombineBackward>(both)};
}

// A failure is not remembered, so a package installed later is found without a restart.
Loaded packaged(Entry& entry) {
  const std::lock_guard lock(loading);
  if (!entry.packaged.plugin) {
    entry.packaged =
        open(entry, find_plugin_file(entry.name, entry.package), how_to_reinstall(entry.package));
  }
  return entry.packaged;
}

// The plugin that was tried, if any loaded; and what it runs on, or why it cannot.
struct Choice {
  Loaded loaded;
  bool usable = false;
  std::string reason;
};

template <class Load>
Choice attempt(int32_t device, Load load) {
  Choice choice;
  try {
    choice.loaded = load();
  } catch (const Error& error) {
    return {{}, false, error.what()};
  }
  moeferry_message message{};
  choice.usable = MOEFERRY_OK == (device == kAnyDevice ? choice.loaded.plugin->probe(&message)
                                                       : choice.loaded.backend().check(device, &message));
  choice.reason = message.text;
  return choice;
}

// The packaged plugin if it will do, or else the finder's. No lock is held while the finder runs: it may
// wait for Python's, or compile.
Choice choose(Entry& entry, int32_t device) {
  Choice first = attempt(device, [&] { return packaged(entry); });
  const moeferry_plugin_finder find = finder;
  const bool can_compile = entry.gpu_type == MOEFERRY_CUDA || entry.gpu_type == MOEFERRY_ROCM;
  if (first.usable || !can_compile || !find) return first;

  // Trying its first answer starts the driver, and then it may have a better one.
  Choice cached;
  for (int round = 0; round < 2 && !cached.usable; ++round) {
    char answer[PATH_MAX] = "";
    if (find(entry.name, device, answer, sizeof answer) != MOEFERRY_OK) {
      first.reason += join(". Also, ", answer);
      return first;
    }
    if (!answer[0]) return first;
    cached = attempt(device, [&] {
      const std::lock_guard lock(loading);
      return open(entry, answer, "compile it again on this machine");
    });
  }
  if (cached.usable || !first.loaded.plugin) return cached;
  if (cached.reason != first.reason) first.reason += ". Also, with the cached plugin, " + cached.reason;
  return first;
}

Loaded loaded_for(moeferry_device device) {
  if (device.type == MOEFERRY_CPU) return {&cpu::plugin};
  for (Entry& entry : entries) {
    if (!entry.gpu_type || entry.gpu_type != device.type) continue;
    if (device.id < 0) fail(MOEFERRY_ERROR_VALUE, "there is no device ", entry.name, ":", device.id);
    auto* const memo = device.id < kRememberedDevices ? &entry.chosen[device.id] : nullptr;
    if (const Loaded* known = memo ? memo->load() : nullptr) return *known;
    const Choice choice = choose(entry, device.id);
    if (!choice.usable) throw Error(MOEFERRY_ERROR_PLUGIN, choice.reason);
    if (memo) *memo = new Loaded(choice.loaded);  // For the life of the process.
    return choice.loaded;
  }
  fail(MOEFERRY_ERROR_VALUE, "there is no back end for DLPack device type ", device.type);
}

}  // namespace

const moeferry_plugin& plugin_named(std::string_view name) {
  const auto named = [&](Entry& entry) { return entry.name == name; };
  return *packaged(*std::find_if(std::begin(entries), std::end(entries), named)).plugin;
}

const moeferry_backend& backend_for(moeferry_device device) { return loaded_for(device).backend(); }

CombineBackward combine_backward_for(moeferry_device device) { return loaded_for(device).combine_backward; }

}  // namespace moeferry

using namespace moeferry;

void moeferry_set_plugin_finder(moeferry_plugin_finder function) { finder = function; }

int32_t moeferry_plugin_count() { return std::size(entries); }

moeferry_status moeferry_plugin_query(int32_t index, moeferry_plugin_info* info) try {
  if (index < 0 || index >= moeferry_plugin_count()) {
    fail(MOEFERRY_ERROR_VALUE, "index must be from 0 to ", moeferry_plugin_count() - 1, ", but is ", index);
  }
  Entry& entry = entries[index];
  required("info", info) = {entry.name, entry.package, "", "", "", "", 0, ""};
  const Choice choice = choose(entry, kAnyDevice);
  if (const moeferry_plugin* plugin = choice.loaded.plugin) {
    info->path = choice.loaded.path;
    info->version = plugin->version;
    info->built_with = plugin->built_with;
    info->architectures = plugin->architectures;
  }
  info->usable = choice.usable;
  std::snprintf(info->reason, sizeof info->reason, "%s", choice.reason.c_str());
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}
