// A store in a folder. Each rank appends its keys to a file of its own, and its lease is a lock on that file,
// which the kernel drops when the rank dies.
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

#include "group/builtin.hpp"
#include "group/posix.hpp"

namespace moeferry {
namespace {

// One locked byte claims the file. The other says that an earlier run's keys have been cleared from it.
enum Byte { kClaim, kLease };
constexpr char kFix[] = "set MOEFERRY_STORE to a folder that every rank can write and lock files in";

struct Record {
  char key[32];
  int64_t bytes;
};

flock lock_on(Byte byte) { return {F_WRLCK, SEEK_SET, byte, 1, 0}; }

// A forked child shares its parent's locks, and would keep the lease alive after the parent's death.
std::mutex leases_mutex;
std::set<int> leases;
void drop_leases_in_child() {
  for (const int descriptor : leases) close(descriptor);
  leases.clear();
  leases_mutex.unlock();
}
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { leases_mutex.lock(); }, [] { leases_mutex.unlock(); }, drop_leases_in_child);

class FolderStore {
 public:
  FolderStore(const std::string& folder, const moeferry_member& member) : folder_(folder), member_(member) {
    std::error_code ignored;  // Opening the file gives the better message.
    std::filesystem::create_directories(folder, ignored);
    const std::string own = path(member.rank);
    struct stat held, named;
    do {  // The last owner may remove the file between our opening and our locking it.
      file_ = File(::open(own.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
      if (file_ < 0) fail_with_errno("create " + own, kFix);
      take(kClaim);
    } while (fstat(file_, &held) == 0 && (stat(own.c_str(), &named) != 0 || named.st_ino != held.st_ino));
    if (ftruncate(file_, 0) != 0) fail_with_errno("clear " + own, kFix);
    take(kLease);
    const std::lock_guard lock(leases_mutex);
    leases.insert(file_);
  }

  ~FolderStore() {
    unlink(path(member_.rank).c_str());
    const std::lock_guard lock(leases_mutex);
    leases.erase(file_);
  }

  void set(const char* key, const void* value, int64_t bytes) {
    Record record{{}, bytes};
    std::snprintf(record.key, sizeof record.key, "%s", key);
    std::string data(reinterpret_cast<const char*>(&record), sizeof record);
    data.append(static_cast<const char*>(value), bytes);
    // The sync is for other hosts, on a network file system.
    if (write(file_, data.data(), data.size()) != ssize_t(data.size()) || fdatasync(file_) != 0) {
      fail_with_errno("write to " + folder_, kFix);
    }
  }

  void get(const char* key, char* values, int64_t bytes, uint8_t* found) const {
    for (const double start = seconds_now(); seconds_now() - start < MOEFERRY_POLL_MS / 1e3; usleep(2000)) {
      bool all = true;
      for (int rank = 0; rank < member_.size; ++rank) {
        all &= found[rank] = found[rank] || read(rank, key, values + rank * bytes, bytes);
      }
      if (all) return;
    }
  }

  void present(uint8_t* present) const {
    if (access(path(member_.rank).c_str(), F_OK) != 0)
      fail_with_errno("find the store " + folder_, "don't remove it while the job runs");
    for (int rank = 0; rank < member_.size; ++rank) present[rank] = leased(open(rank));
  }

 private:
  std::string path(int rank) const { return folder_ + "/" + member_.job + "." + std::to_string(rank); }
  File open(int rank) const { return File(::open(path(rank).c_str(), O_RDONLY | O_CLOEXEC)); }

  void take(Byte byte) {
    flock lock = lock_on(byte);
    if (fcntl(file_, F_OFD_SETLK, &lock) == 0) return;
    if (errno != EAGAIN && errno != EACCES) fail_with_errno("lock a file in " + folder_, kFix);
    fail(MOEFERRY_ERROR_GROUP, "another process is already rank ", member_.rank, " of this job in ", folder_,
         "; give each job its own MOEFERRY_JOB");
  }

  static bool leased(const File& file) {
    flock lock = lock_on(kLease);
    return file >= 0 && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

  bool read(int rank, const char* key, char* value, int64_t bytes) const {
    const File file = open(rank);
    if (!leased(file)) return false;
    Record record;
    for (int64_t at = 0; pread(file, &record, sizeof record, at) == sizeof record && record.bytes >= 0;
         at += record.bytes) {
      at += sizeof record;
      if (std::strncmp(record.key, key, sizeof record.key) != 0) continue;
      if (record.bytes != bytes)
        fail(MOEFERRY_ERROR_GROUP, "rank ", rank, " runs another moeferry; install one version on all");
      return pread(file, value, bytes, at) == bytes;
    }
    return false;
  }

  std::string folder_;
  const moeferry_member& member_;
  File file_;
};

FolderStore& store(void* self) { return *static_cast<FolderStore*>(self); }

}  // namespace

const moeferry_store folder_store = {
    [](const char* address, const moeferry_member* member, void** self, moeferry_message* message) {
      return guarded(message, [&] { *self = new FolderStore(address, *member); });
    },
    [](void* self, const char* key, const void* value, int64_t bytes, moeferry_message* message) {
      return guarded(message, [&] { store(self).set(key, value, bytes); });
    },
    [](void* self, const char* key, void* values, int64_t bytes, uint8_t* found, moeferry_message* message) {
      return guarded(message, [&] { store(self).get(key, static_cast<char*>(values), bytes, found); });
    },
    [](void* self, uint8_t* present, moeferry_message* message) {
      return guarded(message, [&] { store(self).present(present); });
    },
    [](void* self) { delete &store(self); },
};

}  // namespace moeferry
