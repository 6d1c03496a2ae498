/* The interface between libmoeferry and its plugins.
 *
 * A plugin is a file libmoeferry_<name>.so that exports moeferry_plugin_entry and does not link libmoeferry.
 * Shapes, types, alignment and overlap are checked before it is called. The contents of arrays are not: a
 * back end treats a slot outside [0, num_rows) as dropped, and clamps counts and offsets. */
#ifndef MOEFERRY_PLUGIN_H
#define MOEFERRY_PLUGIN_H

#include <moeferry/moeferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Raised by any change to the structures in this file. */
#define MOEFERRY_PLUGIN_ABI 2

/* Where a function that fails writes the cause and the next step. */
typedef struct moeferry_message {
  char text[MOEFERRY_MESSAGE_SIZE];
} moeferry_message;

typedef struct moeferry_matrix {
  char* data;
  int64_t stride; /* The bytes from one row to the next; 0 if there is only one. */
} moeferry_matrix;

/* A checked moeferry_layout. num_rows, and so tokens * topk, fits in an int32. */
typedef struct moeferry_routing {
  int32_t tokens, topk, experts, align, num_rows;
  int32_t *counts, *offsets, *slots, *invalid;
} moeferry_routing;

typedef struct moeferry_route_args {
  moeferry_routing routing;
  moeferry_matrix ids;
  int32_t id_bits;
  int32_t* scratch;
} moeferry_route_args;

/* The output is never empty, here or below. */
typedef struct moeferry_dispatch_args {
  moeferry_routing routing;
  moeferry_matrix x, out;
  int64_t row_bytes;
} moeferry_dispatch_args;

/* Only the CPU gets float64, and then for the rows and the weights alike. */
typedef enum moeferry_float {
  MOEFERRY_FLOAT32,
  MOEFERRY_FLOAT16,
  MOEFERRY_BFLOAT16,
  MOEFERRY_FLOAT64
} moeferry_float;

/* Each operation writes one matrix from the other two: combine `tokens`, dispatch_weighted `rows`, and
 * dot_rows `weights`. weights.data may be NULL in combine, and row_bytes may be 0 in dot_rows. */
typedef struct moeferry_weighted_args {
  moeferry_routing routing;
  moeferry_matrix tokens, rows, weights;
  int64_t row_bytes;
  moeferry_float row_type, weight_type;
} moeferry_weighted_args;

/* dispatch_weighted into `scaled`, and dot_rows into `dots`, which has the type of inputs.weights. */
typedef struct moeferry_backward_args {
  moeferry_weighted_args inputs;
  moeferry_matrix scaled, dots;
} moeferry_backward_args;

typedef struct moeferry_pin_args {
  int64_t bytes;
  void** memory;
} moeferry_pin_args;

/* One side is host memory, and the other the device's. Neither is empty. */
typedef struct moeferry_copy_args {
  moeferry_matrix from, to;
  int64_t rows, row_bytes;
} moeferry_copy_args;

typedef struct moeferry_queue {
  int32_t device;
  void* stream;
} moeferry_queue;

typedef struct moeferry_backend {
  int64_t (*scratch_size)(int32_t choices, int32_t experts);
  moeferry_status (*route)(const moeferry_route_args*, moeferry_queue, moeferry_message*);
  moeferry_status (*dispatch)(const moeferry_dispatch_args*, moeferry_queue, moeferry_message*);
  moeferry_status (*combine)(const moeferry_weighted_args*, moeferry_queue, moeferry_message*);
  moeferry_status (*dispatch_weighted)(const moeferry_weighted_args*, moeferry_queue, moeferry_message*);
  moeferry_status (*dot_rows)(const moeferry_weighted_args*, moeferry_queue, moeferry_message*);
  /* For groups, and NULL on the CPU: pinned host memory, and a copy that waits for the stream. */
  moeferry_status (*pin)(const moeferry_pin_args*, moeferry_queue, moeferry_message*);
  void (*unpin)(void* memory);
  moeferry_status (*copy)(const moeferry_copy_args*, moeferry_queue, moeferry_message*);
  /* Whether the GPU is there and has code, asked before any other call for it. NULL on the CPU. */
  moeferry_status (*check)(int32_t device, moeferry_message*);
} moeferry_backend;

typedef struct moeferry_plugin {
  uint32_t abi; /* MOEFERRY_PLUGIN_ABI. First in every version of this structure. */
  const char* name;
  const char* version;
  const char* built_with;
  const char* architectures;
  /* Whether the plugin can work on this machine. On success the message says what it runs on. */
  moeferry_status (*probe)(moeferry_message*);
  /* The table for this kind of plugin, which its name implies: a moeferry_backend for cpu, cuda, rocm
   * and xpu.
   * comm.h has the others. */
  const void* functions;
} moeferry_plugin;

/* Must not touch a driver. */
MOEFERRY_API const moeferry_plugin* moeferry_plugin_entry(void);

/* A back end may export this too, to do both in one pass. Neither output is empty. */
MOEFERRY_API moeferry_status moeferry_plugin_combine_backward(const moeferry_backward_args*, moeferry_queue,
                                                              moeferry_message*);

#ifdef __cplusplus
}
#endif
#endif
