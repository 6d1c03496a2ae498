#include "group/staging.hpp"

#include <sys/mman.h>

#include <cstdlib>

#include "core/error.hpp"
#include "core/loader.hpp"

namespace moeferry {
namespace {

bool is_staged(const Argument& array) { return array.device().type != MOEFERRY_CPU && !array.empty(); }

// Sizes vary with the routing, and some room saves growing for each new record.
int64_t with_room(int64_t bytes) { return bytes + bytes / 4; }

void copy(const Argument& array, moeferry_matrix from, moeferry_matrix to, void* stream) {
  const moeferry_copy_args args{from, to, array.rows(), array.row_bytes()};
  call(backend_for(array.device()).copy, &args, moeferry_queue{array.device().id, stream});
}

}  // namespace

char* Buffer::reserve(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes > bytes_) {
    memory_.reset();
    bytes_ = -1;
    const int64_t size = (with_room(bytes) / kHugePage + 1) * kHugePage;
    memory_ = {static_cast<char*>(std::aligned_alloc(kHugePage, size)), std::free};
    if (!memory_) throw std::bad_alloc();
    madvise(memory_.get(), size, MADV_HUGEPAGE);
    bytes_ = size;
  }
  return memory_.get();
}

moeferry_matrix Staging::place_for(const Argument& array) {
  if (!is_staged(array)) return array.matrix();
  const int64_t bytes = array.rows() * array.row_bytes();
  if (bytes > bytes_ || array.device().type != device_type_) {
    const moeferry_backend& backend = backend_for(array.device());
    memory_.reset();
    bytes_ = 0;
    void* memory;
    const moeferry_pin_args args{with_room(bytes), &memory};
    call(backend.pin, &args, moeferry_queue{array.device().id, nullptr});
    memory_ = {memory, backend.unpin};
    bytes_ = args.bytes;
    device_type_ = array.device().type;
  }
  return {static_cast<char*>(memory_.get()), array.row_bytes()};
}

moeferry_matrix Staging::fetch(const Argument& array, void* stream) {
  const moeferry_matrix place = place_for(array);
  if (is_staged(array)) copy(array, array.matrix(), place, stream);
  return place;
}

void Staging::deliver(const Argument& array, void* stream) {
  if (is_staged(array)) copy(array, place_for(array), array.matrix(), stream);
}

}  // namespace moeferry
