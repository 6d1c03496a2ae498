#include <sycl/sycl.hpp>

int main() {
  sycl::queue queue;
  int* values = sycl::malloc_shared<int>(8, queue);
  queue.parallel_for(8, [=](sycl::id<1> i) { values[i] = i; }).wait();
  return values[7] != 7;
}
