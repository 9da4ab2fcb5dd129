#!/bin/bash
mkfifo tokens; exec 6<> tokens; rm tokens; echo >&6
for i in 1 2 3 4; do
    ./heavy line 6 append log in sleep 50 append log out to 6 '' > /dev/null &
done
wait; cat log
