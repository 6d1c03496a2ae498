#include "forks.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <mutex>

namespace moeferry::rpc {
namespace {

std::mutex mutex;
auto& inodes = *new std::map<int, ino_t>;  // By descriptor, whose number may since have gone to another file.

ino_t socket_inode(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool leads_to(int descriptor, const std::string& peer) {
  sockaddr_storage storage;
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  char host[NI_MAXHOST], port[NI_MAXSERV];
  if (getpeername(descriptor, address, &size) != 0 ||
      getnameinfo(address, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) !=
          0) {
    return false;
  }
  const std::string name = host, mapped = "::ffff:";
  const std::string four = name.rfind(mapped, 0) == 0 ? name.substr(mapped.size()) : name;
  return peer == "ipv4:" + four + ":" + port || peer == "ipv6:%5B" + name + "%5D:" + port ||
         peer == "ipv6:[" + name + "]:" + port;
}

// The numbers stay taken, since the child's copy of gRPC still believes that it owns them.
void in_child() {
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const auto& [descriptor, inode] : inodes) {
    if (socket_inode(descriptor) == inode) dup3(nothing, descriptor, O_CLOEXEC);
  }
  close(nothing);
  mutex.unlock();
}

}  // namespace

// gRPC does not give out its sockets, so they are known by their other end.
void keep_from_children(const std::string& peer) {
  static std::once_flag registered;
  std::call_once(registered, pthread_atfork, [] { mutex.lock(); }, [] { mutex.unlock(); }, in_child);
  const std::lock_guard lock(mutex);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (leads_to(descriptor, peer)) inodes[descriptor] = socket_inode(descriptor);
  }
}

}  // namespace moeferry::rpc
