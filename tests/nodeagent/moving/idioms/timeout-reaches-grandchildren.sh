#!/bin/bash
. "$CASES/waits"
for i in 1 2 3; do timeout 1 ./heavy run sh -c "./heavy beat b$i & wait"; echo $?; ends b$i && echo gone; done
timeout 1 ./heavy run sh -c 'trap "echo t" TERM; ./heavy beat c; echo $?'; echo $?
