// Spreads one hot cell, and prints the peak and the total, which diffusion keeps.
#include <cstdio>
#include <exception>
#include <numeric>

#include "heat/heat.hpp"

int main() try {
  constexpr int side = 64;
  std::vector<float> grid(side * side);
  grid[0] = 1000;
  heat::diffuse(grid, side, 100);
  std::printf("peak %.2f, total %.0f\n", grid[0], std::accumulate(grid.begin(), grid.end(), 0.0));
} catch (const std::exception& error) {
  std::fprintf(stderr, "heat-demo: %s\n", error.what());
  return 1;
}
