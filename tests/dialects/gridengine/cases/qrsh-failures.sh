#!/bin/bash
. "$CASES/lib"
try 'qrsh -l arch=nosuch true'
try 'qrsh -nosuch'
try 'qrsh -q nosuch.q true'
try 'qrsh -t 1-2 true'
try 'qrsh -inherit host true'
try 'qrsh -now n "kill -9 \$\$"'
try 'echo typed | qrsh -now n cat'
try 'qlogin word'
