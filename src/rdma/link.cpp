#include "link.hpp"

#include <arpa/inet.h>

#include <algorithm>

namespace moeferry::rdma {
namespace {

// The window's first half is written by peers, and the second holds chunks on their way out.
constexpr int64_t kHalf = kWindowBytes / 2;
constexpr int64_t kCacheLine = 64;
static_assert(kHalf / MOEFERRY_MAX_RANKS / kSlots >= kCacheLine);

// A write is sent again after 4.096 us * 2^18, about 1 s. A busy fabric needs that much.
constexpr int kAckTimeout = 18, kRetries = 7;

Owned<ibv_qp> make_pair(const Adapter& adapter) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = adapter.completions();
  wanted.cap = {kSlots, kReceives, 1, 1, 0};
  wanted.qp_type = IBV_QPT_RC;
  wanted.sq_sig_all = 1;
  return own_pinned(ibv_create_qp(adapter.window().pd, &wanted), ibv_destroy_qp,
                    "make a reliable-connected queue pair");
}

}  // namespace

Address address_of(const Adapter& adapter) {
  const Port& port = adapter.port();
  return {port.gid.gid,        reinterpret_cast<uint64_t>(adapter.window().addr), adapter.window().rkey,
          port.attributes.lid, static_cast<uint8_t>(port.attributes.active_mtu),  port.ethernet()};
}

Link::Link(const Adapter& adapter, int rank, int peer, int size)
    : adapter_(adapter),
      rank_(rank),
      peer_(peer),
      slot_bytes_(kHalf / (size - 1) / kSlots / kCacheLine * kCacheLine),
      pair_(make_pair(adapter)) {
  ibv_qp_attr init{};
  init.qp_state = IBV_QPS_INIT;
  init.port_num = adapter.port().number;
  init.pkey_index = adapter.port().partition_index;
  init.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  check(
      ibv_modify_qp(pair_.get(), &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
      "start a queue pair");
  for (int count = 0; count < kReceives; ++count) post_receive();
}

void Link::connect(const Address& address, uint32_t number) {
  address_ = address;
  const Port& port = adapter_.port();
  const auto unreachable = [&](const std::string& why) {
    return Error(MOEFERRY_ERROR_GROUP,
                 "cannot reach rank " + std::to_string(peer_) + " from " + port.describe() + ": " + why +
                     "; put all ranks on one network with MOEFERRY_RDMA_DEVICE and MOEFERRY_RDMA_GID");
  };
  if (address.ethernet != port.ethernet()) throw unreachable("one has InfiniBand and the other RoCE");

  ibv_qp_attr path{};
  path.qp_state = IBV_QPS_RTR;
  path.path_mtu = std::min(port.attributes.active_mtu, static_cast<ibv_mtu>(address.mtu));
  path.dest_qp_num = number;
  path.min_rnr_timer = 12;
  path.ah_attr.dlid = address.lid;
  path.ah_attr.port_num = port.number;
  path.ah_attr.sl = port.service_level;
  path.ah_attr.is_global = port.global;
  path.ah_attr.grh.traffic_class = port.traffic_class;
  path.ah_attr.grh.dgid = address.gid;
  path.ah_attr.grh.sgid_index = port.gid.gid_index;
  path.ah_attr.grh.hop_limit = 255;
  if (const int error = ibv_modify_qp(pair_.get(), &path,
                                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)) {
    throw unreachable(std::strerror(error));
  }

  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.timeout = kAckTimeout;
  sending.retry_cnt = kRetries;
  // rnr_retry stays 0: credits keep a receive posted for every write.
  check(ibv_modify_qp(pair_.get(), &sending,
                      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                          IBV_QP_MAX_QP_RD_ATOMIC),
        "ready a queue pair");
}

bool Link::push(moeferry_span& span) {
  if (!span.bytes || !credits_ || !can_write()) return false;
  const int64_t bytes = std::min(span.bytes, slot_bytes_);
  // Writes complete in order and fewer than kSlots are in flight, so the card is done with this slot.
  char* slot = memory() + kHalf + offset(rank_, peer_, pushed_);
  std::memcpy(slot, span.data, bytes);
  ibv_sge chunk = {reinterpret_cast<uint64_t>(slot), static_cast<uint32_t>(bytes), adapter_.window().lkey};
  post_write(&chunk);
  ++pushed_;
  ++chunks_in_flight_;
  --credits_;
  span = {span.data + bytes, span.bytes - bytes};
  return true;
}

bool Link::pull(moeferry_span& span) {
  const bool ready = span.bytes && pulled_ < arrived_;
  if (ready) {
    const int64_t bytes = std::min(span.bytes, slot_bytes_);
    std::memcpy(span.data, memory() + offset(rank_, peer_, pulled_++), bytes);
    ++owed_;
    span = {span.data + bytes, span.bytes - bytes};
  }
  // Credits go alone only when the peer could run short of them. Otherwise they ride on the next chunk.
  if (span.bytes && owed_ >= kSlots / 2 && can_write()) post_write(nullptr);
  return ready;
}

void Link::complete(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    // The first error flushes all other work, and the flushes may be reported before it.
    if (!broken() || fault_ == IBV_WC_WR_FLUSH_ERR) fault_ = completion.status;
  } else if (completion.wr_id == id(kReceive)) {
    const uint32_t news = ntohl(completion.imm_data);
    arrived_ += news & 1;
    credits_ += news >> 1;
    post_receive();
  } else {
    --writes_in_flight_;
    chunks_in_flight_ -= completion.wr_id == id(kChunk);
  }
}

// Where, in either half of `owner`'s window, a chunk from or for `other` lies.
int64_t Link::offset(int owner, int other, int64_t chunk) const {
  return ((other - (other > owner)) * kSlots + chunk % kSlots) * slot_bytes_;
}

void Link::post_receive() {
  ibv_recv_wr request{}, *refused;
  request.wr_id = id(kReceive);
  posted(ibv_post_recv(pair_.get(), &request, &refused));
}

void Link::post_write(ibv_sge* chunk) {
  ibv_send_wr request{}, *refused;
  request.wr_id = id(chunk ? kChunk : kCredit);
  request.sg_list = chunk;
  request.num_sge = chunk != nullptr;
  request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  request.imm_data = htonl(owed_ << 1 | request.num_sge);
  request.wr.rdma = {address_.window + offset(peer_, rank_, pushed_), address_.key};
  posted(ibv_post_send(pair_.get(), &request, &refused));
  owed_ = 0;
  ++writes_in_flight_;
}

// Some drivers refuse work for a queue pair that has failed, before its error has been polled.
void Link::posted(int error) {
  if (error && !broken()) fault_ = IBV_WC_WR_FLUSH_ERR;
}

}  // namespace moeferry::rdma
