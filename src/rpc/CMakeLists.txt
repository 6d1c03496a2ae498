# CMake's own FindProtobuf knows nothing of abseil, so it is only for the old protobuf of Linux distributions.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

if(CMAKE_CROSSCOMPILING)
  find_program(protoc protoc REQUIRED NO_CMAKE_FIND_ROOT_PATH NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
  find_program(grpc_plugin grpc_cpp_plugin REQUIRED NO_CMAKE_FIND_ROOT_PATH NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
else()
  set(protoc $<TARGET_FILE:protobuf::protoc>)
  set(grpc_plugin $<TARGET_FILE:gRPC::grpc_cpp_plugin>)
endif()
add_custom_command(
  OUTPUT master.pb.cc master.pb.h master.grpc.pb.cc master.grpc.pb.h
  COMMAND ${protoc} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=. --plugin=protoc-gen-grpc=${grpc_plugin}
          master.proto
  DEPENDS master.proto
  VERBATIM)

# gRPC's headers are slow to compile, so the two ends share these objects and include them in one file each.
add_library(moeferry_rpc_common OBJECT master.pb.cc master.grpc.pb.cc settings.cpp)
target_include_directories(moeferry_rpc_common SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(moeferry_rpc_common PUBLIC gRPC::grpc++ protobuf::libprotobuf)

moeferry_add_plugin(rpc forks.cpp store.cpp)
target_compile_definitions(moeferry_rpc PRIVATE MOEFERRY_BUILT_WITH="gRPC ${gRPC_VERSION}")
target_link_libraries(moeferry_rpc PRIVATE moeferry_rpc_common)

add_executable(moeferry-master main.cpp server.cpp jobs.cpp)
target_link_libraries(moeferry-master PRIVATE moeferry_rpc_common)
set_target_properties(moeferry-master PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(TARGETS moeferry-master)
