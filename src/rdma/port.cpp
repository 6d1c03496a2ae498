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

// Decimal, or hexadecimal after 0x, as partition keys are written.
int number_variable(const char* name, unsigned most) {
  const std::string text = variable(name);
  if (text.empty()) return kAny;
  const bool hex = text.size() > 2 && text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
  unsigned value;
  const auto [end, error] =
      std::from_chars(text.data() + (hex ? 2 : 0), text.data() + text.size(), value, hex ? 16 : 10);
  if (error != std::errc() || *end || value > most) {
    fail(MOEFERRY_ERROR_VALUE, name, " is '", text, "'; set it to a number from 0 to ", most,
         ", or unset it");
  }
  return value;
}

// The top bit of a key marks full membership, which is preferred: two limited members cannot talk.
int partition_index(const Port& port, int key) {
  constexpr int kFull = 0x8000;
  int found = kAny;
  for (int index = 0; index < port.attributes.pkey_tbl_len; ++index) {
    __be16 entry;
    if (ibv_query_pkey(port.context.get(), port.number, index, &entry) != 0) continue;
    if (!(key & ~kFull) || (ntohs(entry) | kFull) != (key | kFull)) continue;
    if (ntohs(entry) & kFull) return index;
    found = index;
  }
  return found;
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
    if (const int index = key_ == kAny ? 0 : partition_index(port, key_); index != kAny) {
      port.partition_index = index;
    } else {
      return reject(name_of(port) + " is not in the partition " + variable("MOEFERRY_RDMA_PKEY") +
                    "; set MOEFERRY_RDMA_PKEY to a key in its pkeys folder under /sys/class/infiniband");
    }
    port.service_level = std::max(level_, 0);
    port.traffic_class = std::max(class_, 0);
    // Only a global header carries a traffic class.
    port.global =
        port.ethernet() || (port.attributes.flags & IBV_QPF_GRH_REQUIRED) || global_ > 0 || class_ > 0;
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

  const int port_ = number_variable("MOEFERRY_RDMA_PORT", 255),
            gid_ = number_variable("MOEFERRY_RDMA_GID", 255);
  const int key_ = number_variable("MOEFERRY_RDMA_PKEY", 0xffff),
            level_ = number_variable("MOEFERRY_RDMA_SL", 15);
  const int class_ = number_variable("MOEFERRY_RDMA_TC", 255),
            global_ = number_variable("MOEFERRY_RDMA_GLOBAL", 1);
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
  std::string text =
      name_of(*this) + ", GID " + std::to_string(gid.gid_index) + " (" + kind + ", " + address + ")";
  if (partition_index) text += ", partition index " + std::to_string(partition_index);
  if (service_level) text += ", service level " + std::to_string(service_level);
  if (traffic_class) text += ", traffic class " + std::to_string(traffic_class);
  return global && !ethernet() ? text + ", routed globally" : text;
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
