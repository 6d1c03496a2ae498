// Chooses plugins, and loads each on first use.
#pragma once

#include <moeferry/plugin.h>

#include <string_view>

namespace moeferry {

// Throws an error that says what to install or compile if no plugin runs on the device.
const moeferry_backend& backend_for(moeferry_device device);

// The packaged plugin of a name that the loader knows. Throws if it does not load.
const moeferry_plugin& plugin_named(std::string_view name);

// Null unless the device's back end has it.
using CombineBackward = decltype(&moeferry_plugin_combine_backward);
CombineBackward combine_backward_for(moeferry_device device);

}  // namespace moeferry
