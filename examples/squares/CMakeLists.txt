cmake_minimum_required(VERSION 3.26)
project(squares LANGUAGES CUDA)

add_library(squares MODULE squares.cu)
install(TARGETS squares DESTINATION squares)
