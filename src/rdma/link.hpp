// A reliable connection to one peer, which carries spans of any size through a few slots of the window.
//
// A chunk is one RDMA write into the peer's next slot. Its immediate value announces it, and hands back
// credits: the slots that the writer has emptied since its last write. Both sides know each size, so none is
// sent.
#pragma once

#include "adapter.hpp"

namespace moeferry::rdma {

constexpr int kSlots = 4;
// A peer can have a write for each of our slots on its way, and one with the credit for each of its own.
constexpr int kReceives = 2 * kSlots;
constexpr int kCompletionsPerLink = kSlots + kReceives;

// How to reach a rank. It passes through the store.
struct Address {
  ibv_gid gid;
  uint64_t window;
  uint32_t key;
  uint16_t lid;
  uint8_t mtu, ethernet;
};

Address address_of(const Adapter& adapter);

class Link {
 public:
  Link(const Adapter& adapter, int rank, int peer, int size);

  int peer() const { return peer_; }
  uint32_t number() const { return pair_->qp_num; }
  void connect(const Address& address, uint32_t number);

  // Each moves a chunk if it can, shortens the span by it, and says whether it did.
  bool push(moeferry_span& span);
  bool pull(moeferry_span& span);

  static int peer_of(const ibv_wc& completion) { return completion.wr_id >> 2; }
  void complete(const ibv_wc& completion);

  // Whether chunks are on their way, which closing would lose.
  bool sending() const { return chunks_in_flight_ && !broken(); }
  // A peer that has finished and closed breaks the link too. That matters only if more is to be moved.
  bool broken() const { return fault_ != IBV_WC_SUCCESS; }
  const char* fault() const { return ibv_wc_status_str(fault_); }

 private:
  enum Kind { kReceive, kChunk, kCredit };

  uint64_t id(Kind kind) const { return static_cast<uint64_t>(peer_) << 2 | kind; }
  bool can_write() const { return writes_in_flight_ < kSlots && !broken(); }
  int64_t offset(int owner, int other, int64_t chunk) const;
  char* memory() const { return static_cast<char*>(adapter_.window().addr); }
  void post_receive();
  void post_write(ibv_sge* chunk);
  void posted(int error);

  const Adapter& adapter_;
  const int rank_, peer_;
  const int64_t slot_bytes_;
  Owned<ibv_qp> pair_;
  Address address_{};
  int64_t pushed_ = 0, arrived_ = 0, pulled_ = 0;  // In chunks.
  int credits_ = kSlots, owed_ = 0, writes_in_flight_ = 0, chunks_in_flight_ = 0;
  ibv_wc_status fault_ = IBV_WC_SUCCESS;
};

}  // namespace moeferry::rdma
