cmake_minimum_required(VERSION 3.24)
project(halve VERSION 2.1 LANGUAGES CXX CUDA)
add_library(halve halve.cu)
install(TARGETS halve)
