halve: main.o copy.o
	/usr/local/cuda/bin/nvcc -o $@ $^

%.o: %.cu
	/usr/local/cuda/bin/nvcc -c $< -o $@
