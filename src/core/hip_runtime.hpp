// Keeps a process to one copy of the HIP runtime. Streams and memory of one copy mean nothing to another.
#pragma once

#include <string>

namespace moeferry {

// Makes sure that the plugin at this path will bind to the runtime that the rest of the process uses: the one
// that is loaded, or else the preferred one, which this loads. Throws if that has another major version.
void share_hip_runtime(const std::string& plugin);

}  // namespace moeferry
