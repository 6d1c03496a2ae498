USE_CUDA ?= 1

ifeq ($(USE_CUDA),1)
COMPILER = nvcc
LIBS = -lcublas
endif
