// The MPI transport's entry points.
#include <cstdio>

#include "channel.hpp"
#include "launcher.hpp"
#include "lifetime.hpp"

namespace moeferry::mpi {
namespace {

Channel& channel(void* self) { return *static_cast<Channel*>(self); }

const moeferry_transport kTransport = {
    [](const moeferry_peers* peers, void** self, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] {
        refuse_foreign_launcher();
        start(*peers);
        expect_world(peers->member);
        *self = &Channel::open(*peers);
      });
    },
    [](void* self, const moeferry_span* send, const moeferry_span* receive, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] { channel(self).all_to_all(send, receive); });
    },
    [](void* self, moeferry_message* message) {
      return guarded<MOEFERRY_ERROR_GROUP>(message, [&] { channel(self).barrier(); });
    },
    [](void* self) { channel(self).close(); },
};

// It makes no MPI call: listing the plugins must not join a job.
moeferry_status probe(moeferry_message* message) {
  return guarded<MOEFERRY_ERROR_GROUP>(message, [&] {
    refuse_foreign_launcher();
    std::snprintf(message->text, sizeof message->text, "connects the ranks of a job of %s", kBuiltWith);
  });
}

const moeferry_plugin kPlugin = {MOEFERRY_PLUGIN_ABI, "mpi", MOEFERRY_VERSION, kBuiltWith, "", probe,
                                 &kTransport};

}  // namespace
}  // namespace moeferry::mpi

const moeferry_plugin* moeferry_plugin_entry() { return &moeferry::mpi::kPlugin; }
