// Finds plugins and loads each on first use.
#pragma once

#include <moeferry/plugin.h>

#include <string_view>

namespace moeferry {

// Throws an error that says what to install if the device's plugin does not load.
const moeferry_backend& backend_for(moeferry_device device);

// The same, for one of the names that the loader knows.
const moeferry_plugin& plugin_named(std::string_view name);

}  // namespace moeferry
