#pragma once

#include <vector>

namespace heat {

// Runs explicit Euler steps on a square grid whose edges wrap around. Throws if the GPU fails.
void diffuse(std::vector<float>& grid, int side, int steps);

}  // namespace heat
