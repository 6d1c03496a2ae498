cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

find_package(moeferry CONFIG REQUIRED)
add_executable(round_trip main.c)
target_link_libraries(round_trip PRIVATE moeferry::moeferry)

enable_testing()
add_test(NAME round_trip COMMAND round_trip)
