__global__ void wait() { asm volatile("cp.async.wait_all;"); }
