#include "lifetime.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>

#include "patience.hpp"

namespace moeferry::mpi {
namespace {

constexpr char kGroupFailed[] = "a group failed";
std::atomic<bool> failed{false};

// MPI_Init blocks until every rank has called it, so it gets a thread, and the caller can time out.
// MPI_Finalize belongs on the same thread. Never destroyed, since that thread may outlast main().
class Owner {
 public:
  Owner() : thread_([this] { run(); }) {}

  bool is_ready() const { return code_.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready; }
  int code() const { return code_.get(); }

  void finish(int status) {
    // A forked child is no rank. Without MPI, the launcher learns of a failure from the exit itself.
    if (getpid() != process_ || !is_ready() || code() != MPI_SUCCESS || is_finalized()) return;
    if (status & 0xff) end_job(status & 0xff, "a rank exits with an error");
    if (failed) end_job(1, kGroupFailed);
    exiting_.set_value();
    thread_.join();
  }

 private:
  void run() {
    int provided;
    started_.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided));
    exiting_.get_future().wait();
    MPI_Finalize();
  }

  const pid_t process_ = getpid();
  std::promise<int> started_;
  std::promise<void> exiting_;
  const std::shared_future<int> code_ = started_.get_future();
  std::thread thread_;
};

void expect_thread_support() {
  int level, is_main;
  expect_success(MPI_Query_thread(&level), "give its thread level");
  expect_success(MPI_Is_thread_main(&is_main), "name its main thread");
  if (level >= MPI_THREAD_SERIALIZED || is_main) return;
  fail(
      MOEFERRY_ERROR_VALUE,
      "MPI was initialised for one thread, and this is another; ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
}

}  // namespace

void start(const moeferry_peers& peers) {
  static std::mutex mutex;
  static Owner* owner = nullptr;
  static bool exit_is_hooked = false;
  const std::lock_guard lock(mutex);
  if (!owner) {
    int initialized;
    MPI_Initialized(&initialized);
    if (!initialized) owner = new Owner;
  }
  if (owner) {
    Patience(peers).wait_for_all_ranks([] { return owner->is_ready(); });
    if (owner->code() != MPI_SUCCESS) fail(MOEFERRY_ERROR_GROUP, "MPI_Init failed; see the output for why");
    // Only now, so that it runs before MPI's own exit handlers. Unlike atexit, it is told the status.
    if (!exit_is_hooked)
      exit_is_hooked = on_exit([](int status, void*) { owner->finish(status); }, nullptr) == 0;
  }
  if (is_finalized())
    fail(MOEFERRY_ERROR_GROUP, "MPI has been finalised, and cannot start again; open the group before that");
  expect_thread_support();
}

// MPI_Finalize begins by deleting MPI_COMM_SELF's attributes, while all of MPI still works.
void call_before_finalize(void (*function)()) {
  const auto on_delete = [](MPI_Comm, int, void* value, void*) {
    if (failed) end_job(1, kGroupFailed);
    reinterpret_cast<void (*)()>(value)();
    return MPI_SUCCESS;
  };
  int key;
  expect_success(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr), "make a key");
  expect_success(MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(function)), "set a key");
  MPI_Comm_free_keyval(&key);
}

bool is_finalized() {
  int finalized;
  MPI_Finalized(&finalized);
  return finalized;
}

void note_failure() { failed = true; }

void end_job(int status, const char* reason) {
  std::fprintf(stderr, "moeferry: ending the MPI job, because %s\n", reason);
  std::fflush(nullptr);
  // An abort drops output that is still on its way, such as the traceback of the rank that failed first.
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace moeferry::mpi
