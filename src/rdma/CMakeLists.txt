find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)
find_library(IBVERBS_LIBRARY ibverbs REQUIRED)

moeferry_add_plugin(rdma adapter.cpp link.cpp plugin.cpp port.cpp)
target_include_directories(moeferry_rdma SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIR})
target_link_libraries(moeferry_rdma PRIVATE ${IBVERBS_LIBRARY})
