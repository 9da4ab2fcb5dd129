#!/bin/bash
# Simulate three strains of a small genome, align their reads, and report how well they cover it.
# Needs bwa and samtools, and writes to the current directory.
set -euo pipefail
strains=(north south west)

reads=$(mktemp -d)
trap 'rm -rf "$reads"' EXIT
mkdir -p results logs

awk 'BEGIN {
    srand(1)
    print ">plasmid"
    for (base = 1; base <= 240000; base++)
        printf "%s%s", substr("ACGT", 1 + int(4 * rand()), 1), base % 60 ? "" : "\n"
}' >genome.fa
bwa index genome.fa 2>logs/index

align() {
    local strain=$1 seed=$2
    wgsim -S "$seed" -N 20000 -1 100 -2 100 genome.fa "$reads/$strain".{1,2}.fq \
        >"results/$strain.mutations" 2>"logs/$strain"
    bwa mem genome.fa "$reads/$strain".{1,2}.fq 2>>"logs/$strain" | samtools sort -o "$strain.bam"
    samtools coverage --no-header "$strain.bam" >"results/$strain.coverage"
}

running=()
for number in "${!strains[@]}"; do
    align "${strains[number]}" $((number + 1)) &
    running+=($!)
done
for pid in "${running[@]}"; do wait "$pid"; done

for strain in "${strains[@]}"; do
    read -r _ _ _ aligned _ covered depth _ <"results/$strain.coverage"
    echo "$strain: $aligned reads cover $covered% of the genome, $depth deep"
done
