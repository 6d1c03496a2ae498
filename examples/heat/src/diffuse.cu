#include <memory>
#include <stdexcept>

#include "heat/heat.hpp"

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void step(const float* from, float* to, int side) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= side * side) return;
  const auto at = [&](int down, int right) {
    return from[(cell / side + down + side) % side * side + (cell + right + side) % side];
  };
  to[cell] = 0.5f * at(0, 0) + 0.125f * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1));
}

}  // namespace

void heat::diffuse(std::vector<float>& grid, int side, int steps) {
  const size_t bytes = grid.size() * sizeof(float);
  float* from = nullptr;
  check(cudaMalloc(&from, 2 * bytes));
  const std::unique_ptr<float, decltype(&cudaFree)> owner(from, cudaFree);
  float* to = from + grid.size();
  check(cudaMemcpy(from, grid.data(), bytes, cudaMemcpyHostToDevice));
  for (int done = 0; done < steps; ++done, std::swap(from, to)) {
    step<<<(grid.size() + 255) / 256, 256>>>(from, to, side);
  }
  check(cudaGetLastError());
  check(cudaMemcpy(grid.data(), from, bytes, cudaMemcpyDeviceToHost));
}
