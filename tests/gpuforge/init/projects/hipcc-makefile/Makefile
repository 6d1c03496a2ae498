HIPCC = /opt/rocm/bin/hipcc

halve: halve.o
	$(HIPCC) -o $@ $<

halve.o: halve.cpp
	$(HIPCC) --offload-arch=gfx906 -c $<
