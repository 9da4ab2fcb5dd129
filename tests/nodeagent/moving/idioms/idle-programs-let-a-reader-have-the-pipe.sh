#!/bin/bash
seq 1000 | { for i in $(seq 30); do ./heavy await go <&0 & done; for i in 1 2 3 4 5 6 7 8 9 10; do ./heavy line 0; done; ./heavy cat | wc -l; touch go; wait; }
