#include "core/loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <mutex>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/hip_runtime.hpp"
#include "cpu/backend.hpp"
#include "group/builtin.hpp"

namespace moeferry {
namespace {

struct Entry {
  const char* name;
  const char* package;
  int32_t device_type = 0;  // Only for a back end.
  std::atomic<const moeferry_plugin*> plugin{nullptr};
  char path[PATH_MAX] = "";  // Written once, before `plugin`.
};

Entry entries[] = {
    {"cpu", "libmoeferry", MOEFERRY_CPU, &cpu::plugin},
    {"cuda", "moeferry-cuda", MOEFERRY_CUDA},
    {"rocm", "moeferry-rocm", MOEFERRY_ROCM},
    {"shm", "libmoeferry", 0, &shm_plugin},
    {"rpc", "moeferry-rpc"},
    {"rdma", "moeferry-rdma"},
    {"mpi", "moeferry-mpi"},
};
std::mutex loading;

std::string own_plugin_folder() {
  Dl_info self;
  char path[PATH_MAX];
  if (!dladdr(&loading, &self) || !realpath(self.dli_fname, path)) return "";
  return std::string(path, std::strrchr(path, '/')) + "/moeferry";
}

// Found as the library loads, because its path may be relative to a working directory that changes later.
const std::string default_folder = own_plugin_folder();

std::vector<std::string> search_path() {
  const char* variable = secure_getenv("MOEFERRY_PLUGIN_PATH");
  std::istringstream list(variable ? variable : "");
  std::vector<std::string> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  if (!default_folder.empty()) folders.push_back(default_folder);
  return folders;
}

std::string find(const Entry& entry) {
  const std::string file = std::string("libmoeferry_") + entry.name + ".so";
  std::string searched;
  for (const std::string& folder : search_path()) {
    const std::string path = folder + "/" + file;
    if (access(path.c_str(), F_OK) == 0) return path;
    searched += (searched.empty() ? "" : " or ") + folder;
  }
  fail(MOEFERRY_ERROR_PLUGIN, "the ", entry.name, " plugin is not installed; run `conda install ",
       entry.package, "` (there is no ", file, " in ", searched, ")");
}

// Nothing is ever unloaded: GPU runtimes leave threads and exit handlers behind.
const moeferry_plugin* open(const Entry& entry, const std::string& path) {
  const auto refuse = [&](const auto&... cause) {
    fail(MOEFERRY_ERROR_PLUGIN, path, cause..., "; run `conda install --force-reinstall ", entry.package,
         "=" MOEFERRY_VERSION "`");
  };
  if (entry.device_type == MOEFERRY_ROCM) share_hip_runtime(path);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) refuse(" does not load (", dlerror(), ")");
  const auto get =
      reinterpret_cast<decltype(&moeferry_plugin_entry)>(dlsym(library, "moeferry_plugin_entry"));
  const moeferry_plugin* plugin = get ? get() : nullptr;
  if (!plugin) refuse(" is not a moeferry plugin");
  if (plugin->abi != MOEFERRY_PLUGIN_ABI) {
    refuse(" has plugin ABI ", plugin->abi, ", but libmoeferry needs ", MOEFERRY_PLUGIN_ABI);
  }
  if (std::strcmp(plugin->name, entry.name) != 0) refuse(" holds the ", plugin->name, " plugin");
  return plugin;
}

// A failure is not remembered, so a package installed later is found without a restart.
const moeferry_plugin& load(Entry& entry) {
  if (const moeferry_plugin* plugin = entry.plugin) return *plugin;
  const std::lock_guard lock(loading);
  if (!entry.plugin) {
    const std::string path = find(entry);
    std::snprintf(entry.path, sizeof entry.path, "%s", path.c_str());
    entry.plugin = open(entry, path);
  }
  return *entry.plugin;
}

}  // namespace

const moeferry_plugin& plugin_named(std::string_view name) {
  return load(
      *std::find_if(std::begin(entries), std::end(entries), [&](Entry& one) { return one.name == name; }));
}

const moeferry_backend& backend_for(moeferry_device device) {
  for (Entry& entry : entries) {
    if (entry.device_type == device.type) return *static_cast<const moeferry_backend*>(load(entry).functions);
  }
  fail(MOEFERRY_ERROR_VALUE, "there is no back end for DLPack device type ", device.type);
}

}  // namespace moeferry

using namespace moeferry;

int32_t moeferry_plugin_count() { return std::size(entries); }

moeferry_status moeferry_plugin_query(int32_t index, moeferry_plugin_info* info) try {
  if (index < 0 || index >= moeferry_plugin_count()) {
    fail(MOEFERRY_ERROR_VALUE, "index must be from 0 to ", moeferry_plugin_count() - 1, ", but is ", index);
  }
  Entry& entry = entries[index];
  required("info", info) = {entry.name, entry.package, "", "", "", "", 0, ""};
  try {
    const moeferry_plugin& plugin = load(entry);
    info->path = entry.path;
    info->version = plugin.version;
    info->built_with = plugin.built_with;
    info->architectures = plugin.architectures;
    moeferry_message message{};
    info->usable = plugin.probe(&message) == MOEFERRY_OK;
    std::snprintf(info->reason, sizeof info->reason, "%s", message.text);
  } catch (const Error& error) {
    std::snprintf(info->reason, sizeof info->reason, "%s", error.what());
  }
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}
