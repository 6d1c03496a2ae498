// Finds a plugin's file, and opens it.
#pragma once

#include <moeferry/plugin.h>

#include <string>

namespace moeferry {

// Throws an error that says to install `package` if there is none.
std::string find_plugin_file(const std::string& name, const char* package);

std::string how_to_reinstall(const char* package);

// `remedy` is the next step if the file is not that plugin, or does not load.
const moeferry_plugin& open_plugin_file(const std::string& name, const std::string& path,
                                        const std::string& remedy);

}  // namespace moeferry
