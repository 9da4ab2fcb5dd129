#!/bin/bash
( flock 8; ./heavy run flock -n 8; echo "written: $?" ) 8> one
( flock 8; ./heavy run flock -n 8; echo "appended: $?" ) 8>> two
