// The MPI transport's entry points.
#include <cstdio>

#include "channel.hpp"
#include "launcher.hpp"
#include "lifetime.hpp"

namespace moeferry::mpi {
namespace {

template <class Work>
moeferry_status guarded(moeferry_message* message, Work work) try {
  work();
  return MOEFERRY_OK;
} catch (const std::exception& error) {
  std::snprintf(message->text, sizeof message->text, "%s", error.what());
  const auto* known = dynamic_cast<const Error*>(&error);
  return known ? known->status : MOEFERRY_ERROR_GROUP;
}

Channel& channel(void* self) { return *static_cast<Channel*>(self); }

const moeferry_transport kTransport = {
    [](const moeferry_peers* peers, void** self, moeferry_message* message) {
      return guarded(message, [&] {
        refuse_foreign_launcher();
        start(*peers);
        expect_world(peers->member);
        *self = &Channel::open(*peers);
      });
    },
    [](void* self, const moeferry_span* send, const moeferry_span* receive, moeferry_message* message) {
      return guarded(message, [&] { channel(self).all_to_all(send, receive); });
    },
    [](void* self, moeferry_message* message) { return guarded(message, [&] { channel(self).barrier(); }); },
    [](void* self) { channel(self).close(); },
};

// It makes no MPI call: listing the plugins must not join a job.
moeferry_status probe(moeferry_message* message) {
  return guarded(message, [&] {
    refuse_foreign_launcher();
    std::snprintf(message->text, sizeof message->text, "connects the ranks of a job of %s", kBuiltWith);
  });
}

const moeferry_plugin kPlugin = {MOEFERRY_PLUGIN_ABI, "mpi", MOEFERRY_VERSION, kBuiltWith, "", probe,
                                 &kTransport};

}  // namespace
}  // namespace moeferry::mpi

const moeferry_plugin* moeferry_plugin_entry() { return &moeferry::mpi::kPlugin; }
