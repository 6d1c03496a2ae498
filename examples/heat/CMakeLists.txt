cmake_minimum_required(VERSION 3.24)
project(heat VERSION 1.2.0 DESCRIPTION "Heat diffusion on a grid" LANGUAGES CXX CUDA)

add_library(heat src/diffuse.cu)
target_include_directories(heat PUBLIC include)

add_executable(heat-demo src/demo.cpp)
target_link_libraries(heat-demo PRIVATE heat)

install(TARGETS heat heat-demo)
install(DIRECTORY include/heat TYPE INCLUDE)
