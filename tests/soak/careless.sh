#!/bin/bash
# careless.sh KEY KIND SECONDS: ignores the statuses of its moved programs, as many scripts do.
note() { echo "$1 $KEY $BPSPOOL_ATTEMPT" >>"$HOME/notes"; }
KEY=$1 files=$HOME/locks/$1 seconds=$3

# It prints its name and "whole", with a wait in between during which it keeps writing to a file.
# Its lock is taken without waiting, and shows whether an earlier run of it is alive.
# Copies that run side by side each have their own.
part() {
    perl -e 'open ALONE, ">", "$ARGV[1].$ARGV[0]$ARGV[3]"; flock ALONE, 6 or warn "overlap\n";
        $| = 1; print "$ARGV[0] "; open BEATS, ">>", $ARGV[1];
        for (0 .. 10 * $ARGV[2]) { syswrite BEATS, "."; select undef, undef, undef, 0.1 }
        print "whole\n"' "$1" "$files.beats" "$seconds" "$2" 2>>"$files.errors"
}

note start
case $2 in
background) part a >"$files.a" & part b >"$files.b" & wait; cat "$files.a" "$files.b" ;;
crowd) # Enough of these at once make programs wait. Each must print its line exactly once.
    for name in a b; do
        for copy in 1 2 3 4 5 6; do echo "$(part $name $copy)" & done | uniq -c | sed -n 's/^ *6 //p'
    done
    ;;
pipeline) part a | cat; part b | cat ;;
forgiven) part a || true; part b || true ;;
substitution) echo "$(part a)"; echo "$(part b)" ;;
esac >"$files.result"
note done
