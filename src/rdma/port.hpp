// Which device, port and GID this process uses.
#pragma once

#include "verbs.hpp"

namespace moeferry::rdma {

struct Port {
  std::shared_ptr<ibv_context> context;
  uint8_t number;
  ibv_port_attr attributes;
  ibv_gid_entry gid;
  // What the fabric asks of this job's traffic.
  uint16_t partition_index = 0;
  uint8_t service_level = 0, traffic_class = 0;
  bool global = false;

  bool ethernet() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::string describe() const;
};

// The best active port that MOEFERRY_RDMA_DEVICE, _PORT, _GID and _PKEY allow. Fails with the
// reason for each other.
Port choose_port();

}  // namespace moeferry::rdma
