/* Sends three tokens to two experts and back, through the installed C library. */
#include <moeferry/moeferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 3, TOPK = 2, EXPERTS = 2, HIDDEN = 2, ROWS = TOKENS * TOPK };

static moeferry_array vector(void* data, int64_t length) {
  return (moeferry_array){data, {MOEFERRY_CPU, 0}, {MOEFERRY_INT, 32}, 1, {length}, {4}, 0};
}

static moeferry_array matrix(void* data, int32_t code, int64_t rows, int64_t columns) {
  return (moeferry_array){data, {MOEFERRY_CPU, 0}, {code, 32}, 2, {rows, columns}, {4 * columns, 4}, 0};
}

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "expected %s; the last error is '%s'\n", what, moeferry_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  int32_t ids[TOKENS][TOPK] = {{1, 0}, {0, -1}, {1, 1}};
  int32_t counts[EXPERTS], offsets[EXPERTS + 1], slots[TOKENS][TOPK], invalid[2];
  float x[TOKENS][HIDDEN] = {{1, 2}, {3, 4}, {5, 6}}, weights[TOKENS][TOPK] = {{1, 2}, {0.5, 9}, {1, 1}};
  float rows[ROWS][HIDDEN], out[TOKENS][HIDDEN];

  const moeferry_array ids_array = matrix(ids, MOEFERRY_INT, TOKENS, TOPK);
  const moeferry_array x_array = matrix(x, MOEFERRY_FLOAT, TOKENS, HIDDEN);
  const moeferry_array weights_array = matrix(weights, MOEFERRY_FLOAT, TOKENS, TOPK);
  const moeferry_array rows_array = matrix(rows, MOEFERRY_FLOAT, ROWS, HIDDEN);
  const moeferry_array out_array = matrix(out, MOEFERRY_FLOAT, TOKENS, HIDDEN);
  const moeferry_layout layout = {vector(counts, EXPERTS), vector(offsets, EXPERTS + 1),
                                  matrix(slots, MOEFERRY_INT, TOKENS, TOPK), vector(invalid, 2), 1};

  moeferry_plan plan;
  expect(moeferry_route_plan(&ids_array, EXPERTS, layout.align, &plan) == MOEFERRY_OK, "a plan");
  expect(plan.num_rows == ROWS && plan.scratch_size == 0, "a row for each choice, and no scratch memory");

  const int32_t expected_slots[TOKENS][TOPK] = {{2, 0}, {1, -1}, {3, 4}};
  expect(moeferry_route(&ids_array, EXPERTS, &layout, NULL, NULL) == MOEFERRY_OK, "route to succeed");
  expect(counts[0] == 2 && counts[1] == 3 && offsets[2] == 5, "2 and 3 rows");
  expect(memcmp(slots, expected_slots, sizeof slots) == 0, "slots in token order");

  const float expected_rows[ROWS][HIDDEN] = {{1, 2}, {3, 4}, {1, 2}, {5, 6}, {5, 6}, {0, 0}};
  expect(moeferry_dispatch(&x_array, &layout, &rows_array, NULL) == MOEFERRY_OK, "dispatch to succeed");
  expect(memcmp(rows, expected_rows, sizeof rows) == 0, "rows grouped by expert");

  const float expected_out[TOKENS][HIDDEN] = {{3, 6}, {1.5, 2}, {10, 12}};
  expect(moeferry_combine(&rows_array, &layout, &weights_array, &out_array, NULL) == MOEFERRY_OK,
         "combine to succeed");
  expect(memcmp(out, expected_out, sizeof out) == 0, "weighted sums");

  expect(moeferry_dispatch(&x_array, &layout, NULL, NULL) == MOEFERRY_ERROR_VALUE, "NULL to be refused");
  expect(strcmp(moeferry_last_error(), "out must not be NULL") == 0, "an error that names the argument");
  printf("moeferry %s works\n", moeferry_version());
  return EXIT_SUCCESS;
}
