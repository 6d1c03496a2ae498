#include "port.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

#include "internal/system.hpp"

namespace moeferry::rdma {
namespace {

constexpr int kAny = -1;

// Ports and GID indices are both 8 bits wide in an address.
int byte_variable(const char* name) {
  const std::string text = variable(name);
  if (text.empty()) return kAny;
  uint8_t value;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end) {
    throw Error(MOEFERRY_ERROR_VALUE,
                std::string(name) + " is '" + text + "'; set it to a number from 0 to 255, or unset it");
  }
  return value;
}

in6_addr address_of(const ibv_gid& gid) {
  in6_addr address;
  std::memcpy(&address, gid.raw, sizeof address);
  return address;
}

// RoCE v1 and link-local addresses cross no router, and IPv4 is what most RoCE networks are set up for.
int merit(const Port& port) {
  if (!port.ethernet()) return 8;
  const in6_addr address = address_of(port.gid.gid);
  return 4 * (port.gid.gid_type == IBV_GID_TYPE_ROCE_V2) + 2 * IN6_IS_ADDR_V4MAPPED(&address) +
         !IN6_IS_ADDR_LINKLOCAL(&address);
}

std::string name_of(const Port& port) {
  return std::string(ibv_get_device_name(port.context->device)) + " port " + std::to_string(port.number);
}

class Search {
 public:
  void visit(ibv_device* device) {
    const std::string name = ibv_get_device_name(device);
    if (device->transport_type != IBV_TRANSPORT_IB)
      return reject(name + " is neither InfiniBand nor RoCE; use another transport");
    ibv_context* opened = ibv_open_device(device);
    if (!opened) {
      return reject(name + " cannot be opened (" + std::strerror(errno) +
                    "); give this user and container access to /dev/infiniband");
    }
    const std::shared_ptr<ibv_context> context(opened, ibv_close_device);
    ibv_device_attr attributes;
    check(ibv_query_device(opened, &attributes), "query a device");
    if (port_ == 0 || port_ > attributes.phys_port_cnt) {
      return reject(name + " has no port " + std::to_string(port_) + "; set MOEFERRY_RDMA_PORT from 1 to " +
                    std::to_string(attributes.phys_port_cnt));
    }
    for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
      if (port_ == kAny || port_ == number) visit({context, static_cast<uint8_t>(number), {}, {}});
    }
  }

  Port result() const {
    if (!best_) throw Error(MOEFERRY_ERROR_PLUGIN, reasons_);
    return *best_;
  }

 private:
  void visit(Port port) {
    check(ibv_query_port(port.context.get(), port.number, &port.attributes), "query a port");
    if (port.attributes.state != IBV_PORT_ACTIVE) {
      return reject(name_of(port) + " is down; check the cable, and " +
                    (port.ethernet() ? "bring its interface up with `ip link set NAME up`"
                                     : "that a subnet manager such as opensm runs"));
    }
    bool found = false;
    for (int index = 0; index < std::min(port.attributes.gid_tbl_len, 256); ++index) {
      if (gid_ != kAny && gid_ != index) continue;
      if (ibv_query_gid_ex(port.context.get(), port.number, index, &port.gid, 0) != 0) continue;  // A gap.
      found = true;
      if (!best_ || merit(port) > merit(*best_)) best_ = port;
    }
    if (found) return;
    reject(name_of(port) + " has no GID" +
           (gid_ == kAny ? "; give its interface an IP address"
                         : " " + std::to_string(gid_) +
                               "; set MOEFERRY_RDMA_GID to one that `ibv_devinfo -v` lists, or unset it"));
  }

  void reject(const std::string& reason) { reasons_ += (reasons_.empty() ? "" : ". ") + reason; }

  const int port_ = byte_variable("MOEFERRY_RDMA_PORT"), gid_ = byte_variable("MOEFERRY_RDMA_GID");
  std::optional<Port> best_;
  std::string reasons_;
};

}  // namespace

std::string Port::describe() const {
  char address[INET6_ADDRSTRLEN];
  inet_ntop(AF_INET6, gid.gid.raw, address, sizeof address);
  const char* kind = !ethernet()                            ? "InfiniBand"
                     : gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2"
                                                            : "RoCE v1";
  return name_of(*this) + ", GID " + std::to_string(gid.gid_index) + " (" + kind + ", " + address + ")";
}

Port choose_port() {
  Search search;
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(ibv_get_device_list(&count),
                                                                     ibv_free_device_list);
  if (!devices || !count) {
    throw Error(MOEFERRY_ERROR_PLUGIN,
                std::string("there is no RDMA device (ibverbs: ") +
                    (devices ? "the list is empty" : std::strerror(errno)) +
                    "); load the card's driver and ib_uverbs, and give a container /dev/infiniband");
  }
  const std::string wanted = variable("MOEFERRY_RDMA_DEVICE");
  std::string names;
  bool found = false;
  for (int index = 0; index < count; ++index) {
    const std::string name = ibv_get_device_name(devices.get()[index]);
    names += (index ? ", " : "") + name;
    if (!wanted.empty() && wanted != name) continue;
    found = true;
    search.visit(devices.get()[index]);
  }
  if (!found) {
    throw Error(MOEFERRY_ERROR_PLUGIN,
                "MOEFERRY_RDMA_DEVICE is '" + wanted + "'; unset it, or set it to one of " + names);
  }
  return search.result();
}

}  // namespace moeferry::rdma
