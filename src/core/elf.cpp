#include "core/elf.hpp"

#include <link.h>

#include <cstring>
#include <fstream>

namespace moeferry {
namespace {

template <class T>
bool read_at(std::ifstream& file, uint64_t offset, T& value) {
  return bool(file.seekg(offset).read(reinterpret_cast<char*>(&value), sizeof value));
}

std::string string_at(std::ifstream& file, uint64_t offset) {
  std::string text;
  std::getline(file.seekg(offset), text, '\0');
  return text;
}

}  // namespace

// Goes by segments, as the dynamic linker does: a stripped file need not have sections.
LibraryNames read_library_names(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  ElfW(Ehdr) header;
  if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof(ElfW(Phdr))) {
    return {};
  }

  std::vector<ElfW(Phdr)> segments(header.e_phnum);
  std::vector<ElfW(Dyn)> entries;
  for (size_t index = 0; index < segments.size(); ++index) {
    ElfW(Phdr)& segment = segments[index];
    if (!read_at(file, header.e_phoff + index * sizeof segment, segment)) return {};
    if (segment.p_type != PT_DYNAMIC) continue;
    ElfW(Dyn) entry;
    for (uint64_t at = 0; at < segment.p_filesz; at += sizeof entry) {
      if (!read_at(file, segment.p_offset + at, entry)) return {};
      if (entry.d_tag == DT_NULL) break;
      entries.push_back(entry);
    }
  }

  uint64_t strings = 0;
  for (const auto& entry : entries) {
    if (entry.d_tag != DT_STRTAB) continue;
    for (const auto& segment : segments) {
      const uint64_t within = entry.d_un.d_ptr - segment.p_vaddr;
      if (segment.p_type == PT_LOAD && within < segment.p_filesz) strings = segment.p_offset + within;
    }
  }
  if (!strings) return {};

  LibraryNames names;
  for (const auto& entry : entries) {
    if (entry.d_tag == DT_SONAME) names.soname = string_at(file, strings + entry.d_un.d_val);
    if (entry.d_tag == DT_NEEDED) names.needed.push_back(string_at(file, strings + entry.d_un.d_val));
  }
  return names;
}

}  // namespace moeferry
