all:
	$(MAKE) -C code

install:
	/usr/bin/env install -D code/halve $(PREFIX)/bin/installed
