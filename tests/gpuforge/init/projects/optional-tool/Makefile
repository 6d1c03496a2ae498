ifneq ($(shell command -v xxd),)
FLAGS = -DEMBEDDED -lz
endif

halve: halve.c
	$(CC) -o $@ $< $(FLAGS)
