#include "core/plugin_file.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/error.hpp"
#include "core/hip_runtime.hpp"

namespace moeferry {
namespace {

std::string own_plugin_folder() {
  Dl_info self;
  char path[PATH_MAX];
  if (!dladdr(moeferry_version(), &self) || !realpath(self.dli_fname, path)) return "";
  return std::string(path, std::strrchr(path, '/')) + "/moeferry";
}

// Found as the library loads, because its path may be relative to a working directory that changes later.
const std::string default_folder = own_plugin_folder();

// Prebuilt wheels hold the conda packages' own binaries, so only the place tells them apart.
const bool is_from_index = default_folder.find("/moeferry.prefix/lib/") != std::string::npos;

// A wheel looks only inside itself, so a conda package alone would not help it.
std::string how_to_install(const std::string& name, const char* package) {
  if (MOEFERRY_IN_WHEEL) return "run `python -m moeferry` to see why this build left it out";
  if (!is_from_index) return join("run `conda install ", package, "`");
  if (name == "mpi" || name == "rdma" || name == "rpc")
    return join("it has no wheel, so install moeferry and ", package, " with conda");
  return join("install moeferry from an index that lists ", package);
}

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

}  // namespace

std::string find_plugin_file(const std::string& name, const char* package) {
  const std::string file = "libmoeferry_" + name + ".so";
  std::string searched;
  for (const std::string& folder : search_path()) {
    const std::string path = folder + "/" + file;
    if (access(path.c_str(), F_OK) == 0) return path;
    searched += (searched.empty() ? "" : " or ") + folder;
  }
  fail(MOEFERRY_ERROR_PLUGIN, "the ", name, " plugin is not installed; ", how_to_install(name, package),
       " (there is no ", file, " in ", searched, ")");
}

std::string how_to_reinstall(const char* package) {
  if (MOEFERRY_IN_WHEEL) return "build and install moeferry again";
  if (is_from_index) return "run `pip install --force-reinstall moeferry` with the index that it came from";
  return join("run `conda install --force-reinstall ", package, "=" MOEFERRY_VERSION "`");
}

// Nothing is ever unloaded: GPU runtimes leave threads and exit handlers behind.
const moeferry_plugin& open_plugin_file(const std::string& name, const std::string& path,
                                        const std::string& remedy) {
  const auto refuse = [&](const auto&... cause) {
    fail(MOEFERRY_ERROR_PLUGIN, path, cause..., "; ", remedy);
  };
  if (name == "rocm") share_hip_runtime(path);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) refuse(" does not load (", dlerror(), ")");
  const auto get =
      reinterpret_cast<decltype(&moeferry_plugin_entry)>(dlsym(library, "moeferry_plugin_entry"));
  const moeferry_plugin* plugin = get ? get() : nullptr;
  if (!plugin) refuse(" is not a moeferry plugin");
  if (plugin->abi != MOEFERRY_PLUGIN_ABI) {
    refuse(" has plugin ABI ", plugin->abi, ", but libmoeferry needs ", MOEFERRY_PLUGIN_ABI);
  }
  if (plugin->name != name) refuse(" holds the ", plugin->name, " plugin");
  return *plugin;
}

}  // namespace moeferry
