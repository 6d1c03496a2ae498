cmake_minimum_required(VERSION 3.24)
project(halve VERSION 2.1 LANGUAGES CXX HIP)
add_library(halve halve.hip)
install(TARGETS halve)
