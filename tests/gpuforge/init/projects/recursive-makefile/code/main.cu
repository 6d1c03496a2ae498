__global__ void halve(float* values) { *values /= 2; }

int main() {}
