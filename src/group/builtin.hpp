// The store and the transport that need no package.
#pragma once

#include <moeferry/comm.h>

namespace moeferry {

extern const moeferry_store folder_store;
extern const moeferry_plugin shm_plugin;

}  // namespace moeferry
