#!/bin/bash
. "$CASES/waits"
# The program reads only once the input that the shell took has been withdrawn from it.
seq 6 | {
    ./heavy run perl -e 'my $FIONREAD = 0x541B;
        sub waiting { ioctl STDIN, $FIONREAD, my $n = pack "i", 0; unpack "i", $n }
        select undef, undef, undef, 0.01 until waiting() == 12;
        open my $ready, ">", "ready";
        select undef, undef, undef, 0.01 until waiting() == 10;
        print <STDIN>' <&0 > rest &
    eventually test -e ready
    read -r first; wait
    echo "first: $first"; cat rest
}
