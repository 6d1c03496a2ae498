// The table of a transport that is a class: made from the peers, with all_to_all and barrier.
#pragma once

#include <moeferry/comm.h>

#include "internal/error.hpp"

namespace moeferry {

template <class Transport>
constexpr moeferry_transport transport_table() {
  return {
      [](const moeferry_peers* peers, void** self, moeferry_message* message) {
        return guarded(message, [&] { *self = new Transport(*peers); });
      },
      [](void* self, const moeferry_span* send, const moeferry_span* receive, moeferry_message* message) {
        return guarded(message, [&] { static_cast<Transport*>(self)->all_to_all(send, receive); });
      },
      [](void* self, moeferry_message* message) {
        return guarded(message, [&] { static_cast<Transport*>(self)->barrier(); });
      },
      [](void* self) { delete static_cast<Transport*>(self); },
  };
}

}  // namespace moeferry
