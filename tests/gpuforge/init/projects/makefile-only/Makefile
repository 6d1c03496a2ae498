TOOLKIT = /usr/local/cuda-11.2
NVCC = $(TOOLKIT)/bin/nvcc
BINDIR = /usr/local/bin

halve: main.o halve.o hopper.o
	g++ -o $@ $^ -L/usr/local/cuda/lib64 -lcudart

main.o: main.cpp
	g++ -march=native -c $<

halve.o: halve.cu
	$(NVCC) -arch=sm_35 -Xcompiler -march=native -c $<

hopper.o: hopper.cu
	$(NVCC) -gencode arch=compute_90a,code=sm_90a -c $<

install: halve
	cp halve $(BINDIR)/halve-installed
