# Defines the target moeferry::moeferry.
include("${CMAKE_CURRENT_LIST_DIR}/moeferry-targets.cmake")
