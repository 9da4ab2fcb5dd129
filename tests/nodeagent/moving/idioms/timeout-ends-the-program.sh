#!/bin/sh
. "$CASES/waits"
timeout 30 ./heavy exit 4; echo "in time: $?"
timeout 1 ./heavy pause; echo "late: $?"
timeout -k 1 2 ./heavy trap TERM pause beat beats; echo "stubborn: $?"
ends beats && echo "it runs no more"
