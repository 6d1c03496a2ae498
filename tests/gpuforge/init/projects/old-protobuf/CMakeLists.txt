cmake_minimum_required(VERSION 3.25)
project(halve VERSION 1.0 LANGUAGES C CXX)
# CMake's own module comes first, and gRPC's config then finds only some of today's targets defined.
find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)
add_executable(halve halve.c)
