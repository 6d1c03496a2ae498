// The CPU back end. It is linked into libmoeferry, and fills the same table as a plugin.
#pragma once

#include <moeferry/plugin.h>

namespace moeferry::cpu {

extern const moeferry_plugin plugin;

}  // namespace moeferry::cpu
