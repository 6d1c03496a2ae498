/* Expert parallelism between processes. Rank r owns the r-th equal block of experts.
 *
 * Every function that takes a group, except moeferry_group_transport and moeferry_group_close, is collective:
 * all ranks call it, in the same order, and from one thread at a time. If one rank's arguments are wrong, or
 * the ranks disagree on a shape or type, each gets an error and the group stays usable. After
 * MOEFERRY_ERROR_GROUP it can only be closed.
 *
 * GPU arrays pass through pinned host buffers, and the call waits for `stream`. */
#ifndef MOEFERRY_GROUP_H
#define MOEFERRY_GROUP_H

#include <moeferry/moeferry.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct moeferry_group moeferry_group;
typedef struct moeferry_handle moeferry_handle;

typedef struct moeferry_group_options {
  int32_t rank, size;
  const char* transport; /* "shm", "rdma" or "mpi"; "auto" or NULL for the best that all ranks have. */
  const char* store;     /* Where ranks meet: "file:///path" or "grpc://host:port". MPI needs none. */
  const char* job;       /* Keeps jobs that share a store apart. May be NULL. */
  double timeout;        /* The seconds that a rank waits without progress. */
  /* If not NULL, it is asked during waits whether to give up with MOEFERRY_ERROR_INTERRUPTED. */
  int32_t (*interrupted)(void);
} moeferry_group_options;

/* Takes rank and size from RANK and WORLD_SIZE, Open MPI, MPICH or Slurm, in that order, and the rest from
 * MOEFERRY_STORE, MOEFERRY_JOB and MOEFERRY_TIMEOUT. The strings last until the next call. */
MOEFERRY_API moeferry_status moeferry_group_options_from_env(moeferry_group_options* options);

MOEFERRY_API moeferry_status moeferry_group_open(const moeferry_group_options* options,
                                                 moeferry_group** group);
MOEFERRY_API void moeferry_group_close(moeferry_group* group);

/* The transport in use. The string lives as long as the process. */
MOEFERRY_API const char* moeferry_group_transport(const moeferry_group* group);

MOEFERRY_API moeferry_status moeferry_group_barrier(moeferry_group* group);

/* Tells each rank which of this one's tokens ([T, K] ids, as for moeferry_route) chose its experts. Fills
 * `counts` [E / size] and `offsets` [E / size + 1], both int32, for this rank's experts. The handle serves
 * any number of dispatches and combines. */
MOEFERRY_API moeferry_status moeferry_group_route(moeferry_group* group, const moeferry_array* topk_ids,
                                                  int64_t num_experts, int64_t align,
                                                  const moeferry_array* counts, const moeferry_array* offsets,
                                                  void* stream, moeferry_handle** handle);

/* The rows that this rank's experts get, with their padding: the last of `offsets`. */
MOEFERRY_API int64_t moeferry_handle_rows(const moeferry_handle* handle);
MOEFERRY_API void moeferry_handle_free(moeferry_handle* handle);

/* x is [T, H]. `out`, [moeferry_handle_rows, H], gets this rank's experts' rows by expert, rank and token. A
 * token crosses to a rank once, however many of its experts it chose. */
MOEFERRY_API moeferry_status moeferry_group_dispatch(moeferry_group* group, const moeferry_handle* handle,
                                                     const moeferry_array* x, const moeferry_array* out,
                                                     void* stream);

/* The reverse, with `weights` [T, K] or NULL. Each rank sums a token's rows, and sends one float32 row back;
 * those are summed and rounded once into `out`, [T, H]. */
MOEFERRY_API moeferry_status moeferry_group_combine(moeferry_group* group, const moeferry_handle* handle,
                                                    const moeferry_array* rows, const moeferry_array* weights,
                                                    const moeferry_array* out, void* stream);

/* Takes the place of any collective call that the caller cannot make, so that the other ranks get `reason` as
 * an error instead of waiting. */
MOEFERRY_API moeferry_status moeferry_group_decline(moeferry_group* group, const char* reason);

#ifdef __cplusplus
}
#endif
#endif
