#!/bin/bash
. "$CASES/lib"
script job.sh true
submit gate -h job.sh
submit a -hold_jid $gate -t 1-3 job.sh
try 'qhold $a.2'
try 'qhold $a'
try 'qhold $a'
try 'qrls $a -t 3'
try 'qrls a$tag'
try 'qresub $a'
try 'qresub $a.2'
