#include <dlfcn.h>
#include <zlib.h>

#include <vector>

int main() {
  int unused;
  std::vector<uint32_t> values{1};
  return dlopen("absent", RTLD_NOW) ? values[0] : 0;
}
