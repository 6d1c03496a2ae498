// Finds plugins and loads each on first use.
#pragma once

#include <moeferry/plugin.h>

namespace moeferry {

// Throws an error that says what to install if the device's plugin does not load.
const moeferry_backend& backend_for(moeferry_device device);

}  // namespace moeferry
