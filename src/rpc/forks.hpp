// The master learns of a rank's death when its connection closes, so a forked child must not keep that open.
#pragma once

#include <string>

namespace moeferry::rpc {

// Has each child that is forked from now on let go of this process's connections to `peer`, which is as gRPC
// names it: ipv4:127.0.0.1:29600.
void keep_from_children(const std::string& peer);

}  // namespace moeferry::rpc
