// Reads what a shared library is called and what it needs, without loading it.
#pragma once

#include <string>
#include <vector>

namespace moeferry {

struct LibraryNames {
  std::string soname;
  std::vector<std::string> needed;
};

// Empty for a file that is missing, damaged or no shared library: dlopen is the one to say what is wrong.
LibraryNames read_library_names(const std::string& path);

}  // namespace moeferry
