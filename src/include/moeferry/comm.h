/* The two interfaces under a moeferry_group. The plugin "rpc" has a moeferry_store as its `functions`; "shm",
 * "rdma" and "mpi" have a moeferry_transport.
 *
 * No exception may leave these functions. Each instance is used by one thread at a time. After a call fails,
 * only `close` is called, and it must not wait for other ranks. A lost peer, a lost store or a timeout is
 * MOEFERRY_ERROR_GROUP; something that this machine lacks is MOEFERRY_ERROR_PLUGIN. */
#ifndef MOEFERRY_COMM_H
#define MOEFERRY_COMM_H

#include <moeferry/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MOEFERRY_MAX_RANKS 4096
/* A wait looks up from its work at least this often. */
#define MOEFERRY_POLL_MS 50

/* Valid until `close`. */
typedef struct moeferry_member {
  const char* job; /* Up to 128 letters, digits and "._-+". */
  int32_t rank, size;
  double timeout;
  int32_t (*interrupted)(void); /* Never NULL. Call it only from the calling thread. */
} moeferry_member;

/* Where ranks meet. A rank holds a lease from `open` until `close` or its death, and its keys last as long as
 * the lease, so nothing of an earlier run is ever read. */
typedef struct moeferry_store {
  /* `address` is the URL after "://". Waits up to the timeout for the store to come up, and not for other
   * ranks. Fails if a live process holds this job's rank. */
  moeferry_status (*open)(const char* address, const moeferry_member*, void** self, moeferry_message*);
  /* Publishes this rank's value for `key`, once. */
  moeferry_status (*set)(void* self, const char* key, const void* value, int64_t bytes, moeferry_message*);
  /* Blocks until every rank has set `key`, or for about MOEFERRY_POLL_MS. For each rank r with found[r] == 0
   * whose value is there, copies it to values + r * bytes and sets found[r]. A value of another size fails.
   */
  moeferry_status (*get)(void* self, const char* key, void* values, int64_t bytes, uint8_t* found,
                         moeferry_message*);
  /* Sets present[r] to whether rank r holds a lease. Does not block. Fails, naming the store, once that is
   * lost. */
  moeferry_status (*present)(void* self, uint8_t* present, moeferry_message*);
  void (*close)(void* self);
} moeferry_store;

/* What the core lends a transport, until `close`. A transport returns the status of a failed call unchanged.
 */
typedef struct moeferry_peers {
  moeferry_member member;
  void* context;
  /* Collective, through the store: `all` gets each rank's `bytes`, in order. For `open` only, and not for
   * MPI. */
  moeferry_status (*gather)(void* context, const void* own, int64_t bytes, void* all, moeferry_message*);
  /* To be called every MOEFERRY_POLL_MS of a wait, with awaited[r] set for the ranks that it waits for and
   * the seconds since the last progress. Fails, and names them, if they are gone or the timeout has passed.
   */
  moeferry_status (*check)(void* context, const uint8_t* awaited, double idle, moeferry_message*);
} moeferry_peers;

typedef struct moeferry_span {
  char* data;
  int64_t bytes;
} moeferry_span;

typedef struct moeferry_transport {
  /* Collective. The core calls `barrier` next. */
  moeferry_status (*open)(const moeferry_peers*, void** self, moeferry_message*);
  /* Sends send[r] to rank r, and receives receive[r] from it. The two sides agree on each size, which may be
   * 0 or any size that fits in memory. The spans for a rank's own number are empty. On return the buffers are
   * free, and the peers can finish even if this rank closes at once. */
  moeferry_status (*all_to_all)(void* self, const moeferry_span* send, const moeferry_span* receive,
                                moeferry_message*);
  moeferry_status (*barrier)(void* self, moeferry_message*);
  void (*close)(void* self);
} moeferry_transport;

#ifdef __cplusplus
}
#endif
#endif
