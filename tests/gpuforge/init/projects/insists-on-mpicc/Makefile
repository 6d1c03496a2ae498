ifeq ($(shell command -v mpicc),)
$(error Install MPI first)
endif

halve: halve.c
	$(CC) -o $@ $<
