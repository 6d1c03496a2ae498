#include "core/hip_runtime.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "core/elf.hpp"
#include "core/error.hpp"

namespace moeferry {
namespace {

constexpr std::string_view kFileName = "libamdhip64.so";

std::mutex preference;
std::string preferred;

bool is_runtime(std::string_view path) {
  return path.substr(path.rfind('/') + 1, kFileName.size()) == kFileName;
}

// The major version in a soname such as libamdhip64.so.6, or 0 if it has none.
int major_of(const std::string& soname) {
  return is_runtime(soname) && soname.size() > kFileName.size() ? std::atoi(&soname[kFileName.size() + 1])
                                                                : 0;
}

std::string loaded_runtime() {
  // Nothing may throw while the dynamic linker holds its lock.
  char path[PATH_MAX] = "";
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        if (!is_runtime(library->dlpi_name)) return 0;
        std::strncat(static_cast<char*>(found), library->dlpi_name, PATH_MAX - 1);
        return 1;
      },
      path);
  return path;
}

std::string preferred_runtime() {
  const std::lock_guard lock(preference);
  return preferred;
}

std::string runtime_needed_by(const std::string& plugin) {
  for (const std::string& name : read_library_names(plugin).needed) {
    if (is_runtime(name)) return name;
  }
  return "";
}

bool is_loaded(const std::string& soname) {
  void* library = dlopen(soname.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library) dlclose(library);
  return library;
}

}  // namespace

// The dynamic linker meets a need with any loaded library of that soname, whatever its file is called, and
// never loads one file twice. So once torch's copy is in, both the plugin and a later torch bind to it.
void share_hip_runtime(const std::string& plugin) {
  const std::string needed = runtime_needed_by(plugin);
  const std::string loaded = loaded_runtime();
  const std::string runtime = loaded.empty() ? preferred_runtime() : loaded;
  if (needed.empty() || runtime.empty() || (!loaded.empty() && is_loaded(needed))) return;

  const char* user = loaded.empty() ? "this process will load" : "this process has loaded";
  const std::string soname = read_library_names(runtime).soname;
  const int ours = major_of(needed), theirs = major_of(soname);
  if (theirs && theirs != ours) {
    fail(MOEFERRY_ERROR_PLUGIN, "the rocm plugin is built for ROCm ", ours, ", but ", user, " ROCm ", theirs,
         "'s HIP runtime and can hold only one; run `conda install \"moeferry-rocm=*=rocm", theirs,
         "*\"`, take the wheels for that ROCm, or install a torch for ROCm ", ours, " (the runtime is ",
         runtime, ")");
  }
  if (soname != needed) {
    fail(MOEFERRY_ERROR_PLUGIN, "the rocm plugin needs ", needed, ", but ", user,
         " a HIP runtime that is damaged or has another soname; reinstall the package that holds ", runtime);
  }
  if (!dlopen(runtime.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    fail(MOEFERRY_ERROR_PLUGIN,
         "the HIP runtime that this process must use does not load; import torch first, ",
         "or reinstall the package that holds ", runtime, " (", dlerror(), ")");
  }
}

}  // namespace moeferry

using namespace moeferry;

moeferry_status moeferry_prefer_hip_runtime(const char* path) try {
  // Resolved now, because the working directory may change before the plugin's first use.
  char resolved[PATH_MAX];
  if (!realpath(&required("path", path), resolved)) {
    fail(MOEFERRY_ERROR_VALUE, "path must name the file of a HIP runtime, but is ", path, " (",
         std::strerror(errno), ")");
  }
  const std::lock_guard lock(preference);
  preferred = resolved;
  return MOEFERRY_OK;
} catch (...) {
  return report_exception();
}
