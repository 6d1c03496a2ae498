/* moeferry moves Mixture-of-Experts tokens to their experts and back.
 *
 * Every function may be called from any thread. The caller owns all memory. On a GPU a call only queues
 * kernels on `stream` (a cudaStream_t or hipStream_t; NULL is the default stream): it allocates nothing and
 * never waits, so it can be captured in a graph. On an XPU `stream` points to a sycl::queue, and with NULL
 * the call waits. On the CPU it is ignored.
 *
 * Shapes: T tokens, K choices for each, E experts, H elements in a row, R rows (see moeferry_plan). */
#ifndef MOEFERRY_MOEFERRY_H
#define MOEFERRY_MOEFERRY_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MOEFERRY_API __attribute__((visibility("default")))
#define MOEFERRY_MAX_EXPERTS 4096
#define MOEFERRY_MESSAGE_SIZE 1024

typedef enum moeferry_status {
  MOEFERRY_OK = 0,
  MOEFERRY_ERROR_TYPE = 1,       /* An argument has the wrong element type. */
  MOEFERRY_ERROR_VALUE = 2,      /* An argument has the wrong shape, strides, device or value. */
  MOEFERRY_ERROR_PLUGIN = 3,     /* A plugin is missing or unusable, or its runtime refused the work. */
  MOEFERRY_ERROR_MEMORY = 4,     /* The host is out of memory. */
  MOEFERRY_ERROR_GROUP = 5,      /* A rank or the store was lost, or did not answer in time. */
  MOEFERRY_ERROR_INTERRUPTED = 6 /* The caller asked a wait to end. */
} moeferry_status;

/* Device types and type codes have DLPack's numbers. Dispatch takes DLPack's other type codes too. */
enum { MOEFERRY_CPU = 1, MOEFERRY_CUDA = 2, MOEFERRY_ROCM = 10, MOEFERRY_XPU = 14 };
enum { MOEFERRY_INT = 0, MOEFERRY_UINT = 1, MOEFERRY_FLOAT = 2, MOEFERRY_OPAQUE = 3, MOEFERRY_BFLOAT = 4 };

typedef struct moeferry_device {
  int32_t type;
  int32_t id;
} moeferry_device;

typedef struct moeferry_dtype {
  int32_t code;
  int32_t bits;
} moeferry_dtype;

/* A view of a vector or a matrix. The elements of a row are adjacent; rows may be any distance apart. */
typedef struct moeferry_array {
  void* data;
  moeferry_device device;
  moeferry_dtype dtype;
  int32_t ndim;
  int64_t shape[2];
  int64_t strides[2]; /* In bytes. */
  int32_t read_only;  /* If nonzero, the array is refused as an output. */
} moeferry_array;

/* Where each choice goes. All arrays are contiguous int32, on one device. */
typedef struct moeferry_layout {
  moeferry_array counts;  /* [E]: the rows that each expert has, without padding. */
  moeferry_array offsets; /* [E + 1]: each expert's first row, then the end of the last one's padding. */
  moeferry_array slots;   /* [T, K]: the row of each choice, or -1. */
  moeferry_array invalid; /* [2]: how many ids were out of range, and the flat index of the first, or -1. */
  int64_t align;          /* Every offset is a multiple of this. */
} moeferry_layout;

/* What the caller has to allocate. It depends on shapes alone. */
typedef struct moeferry_plan {
  int64_t num_rows;     /* R: enough rows for any routing. T * K when align is 1. */
  int64_t scratch_size; /* The int32 elements of scratch memory that moeferry_route needs. Often 0. */
} moeferry_plan;

MOEFERRY_API moeferry_status moeferry_route_plan(const moeferry_array* topk_ids, int64_t num_experts,
                                                 int64_t align, moeferry_plan* plan);

/* Fills the arrays of `layout` from `topk_ids`: [T, K], int32 or int64, where -1 drops a choice. Each
 * expert's rows keep the order of the tokens. Any other id outside [0, E) is an error on the CPU; a GPU drops
 * it and records it in layout->invalid. `scratch` is an int32 vector, or NULL if the plan asks for none. */
MOEFERRY_API moeferry_status moeferry_route(const moeferry_array* topk_ids, int64_t num_experts,
                                            const moeferry_layout* layout, const moeferry_array* scratch,
                                            void* stream);

/* out[slots[t, k]] = x[t], and every other row of `out` is zeroed. x is [T, H], of any type; out is [R, H].
 */
MOEFERRY_API moeferry_status moeferry_dispatch(const moeferry_array* x, const moeferry_layout* layout,
                                               const moeferry_array* out, void* stream);

/* out[t] = the sum over k of weights[t, k] * rows[slots[t, k]], taken in float32 in the order of k and
 * rounded once. rows is [R, H] and out is [T, H], of one type; weights is [T, K], or NULL for ones. The types
 * are float32, float16 or bfloat16. */
MOEFERRY_API moeferry_status moeferry_combine(const moeferry_array* rows, const moeferry_layout* layout,
                                              const moeferry_array* weights, const moeferry_array* out,
                                              void* stream);

/* The two gradients of combine. With it they are closed under differentiation. Types and sums are as in
 * combine, and the three take float64 too on the CPU, if every array has it.
 *
 * out[slots[t, k]] = weights[t, k] * x[t], and every other row of `out` is zeroed. */
MOEFERRY_API moeferry_status moeferry_dispatch_weighted(const moeferry_array* x,
                                                        const moeferry_layout* layout,
                                                        const moeferry_array* weights,
                                                        const moeferry_array* out, void* stream);

/* out[t, k] = the dot product of x[t] and rows[slots[t, k]], or 0 for a dropped choice. x and rows are of one
 * type; out is [T, K], of any of combine's types. */
MOEFERRY_API moeferry_status moeferry_dot_rows(const moeferry_array* x, const moeferry_array* rows,
                                               const moeferry_layout* layout, const moeferry_array* out,
                                               void* stream);

/* Both gradients of combine, given that of its result: dispatch_weighted(grad, weights) into rows_grad, and
 * dot_rows(grad, rows) into weights_grad, which has the type of `weights`. A GPU does it in one pass. */
MOEFERRY_API moeferry_status moeferry_combine_backward(const moeferry_array* grad, const moeferry_array* rows,
                                                       const moeferry_layout* layout,
                                                       const moeferry_array* weights,
                                                       const moeferry_array* rows_grad,
                                                       const moeferry_array* weights_grad, void* stream);

/* The strings live as long as the process. `path` to `architectures` are empty unless the plugin loaded. */
typedef struct moeferry_plugin_info {
  const char* name;
  const char* package; /* The conda package that holds it. */
  const char* path;
  const char* version;
  const char* built_with;
  const char* architectures; /* Separated by spaces. */
  int32_t usable;
  char reason[MOEFERRY_MESSAGE_SIZE]; /* What it runs on here, or why it cannot and what to do. */
} moeferry_plugin_info;

/* The number of plugins that this library knows of, installed or not. */
MOEFERRY_API int32_t moeferry_plugin_count(void);

/* Loads a plugin and asks it for devices. An unusable plugin is an answer, not an error. */
MOEFERRY_API moeferry_status moeferry_plugin_query(int32_t index, moeferry_plugin_info* info);

/* Asked when the packaged "cuda" or "rocm" plugin is missing or cannot run on `device`, which is -1 for any.
 * It writes to `answer` the path of another plugin, or nothing; or it fails, and writes what the user should
 * do. The Python package sets one, which looks in the cache of `python -m moeferry compile`. */
typedef moeferry_status (*moeferry_plugin_finder)(const char* name, int32_t device, char* answer,
                                                  int32_t size);
MOEFERRY_API void moeferry_set_plugin_finder(moeferry_plugin_finder finder);

/* A process can hold one HIP runtime. If the program will load another copy than the one beside the plugin,
 * as pip's ROCm torch does, it names that file here before the plugin's first use. This loads nothing. */
MOEFERRY_API moeferry_status moeferry_prefer_hip_runtime(const char* path);

/* Why this thread's latest failed call failed. Valid until its next failure. */
MOEFERRY_API const char* moeferry_last_error(void);

MOEFERRY_API const char* moeferry_version(void);

#ifdef __cplusplus
}
#endif
#endif
