#!/bin/bash
# A make on a node competes for tokens with the make that started it, which counts them at its end.
printf 'all: a b c d e f\na b c d e f:\n\t+@./heavy run $(MAKE) -s -f part.mk NAME=$@\n' > Makefile
printf 'all: 1 2 3 4\n1 2 3 4:\n\t@sleep 0.05; echo $(NAME)$@\n' > part.mk
make -s -j4 2>&1 | sort | xargs
