#include "core/error.hpp"

namespace moeferry {
namespace {

thread_local moeferry_message last_error;

}  // namespace

moeferry_status report_exception() noexcept { return report_exception(&last_error); }

}  // namespace moeferry

const char* moeferry_last_error() { return moeferry::last_error.text; }
