#!/bin/sh
./heavy bytes 300000000 | ./heavy cat | cksum
./heavy bytes 50000000 > big
./heavy cat < big | (./gauge full; cksum)
