#!/bin/bash
# prepare.sh DIR: six samples of unequal size, cut from the lambda phage reads of Debian's bowtie2-examples.
set -euo pipefail

source=${BOWTIE2_EXAMPLES:-/usr/share/doc/bowtie2/examples}
mkdir -p "${1:?usage: prepare.sh DIR}"/{reads,ref}
cd "$1"

zcat "$source/reference/lambda_virus.fa.gz" > ref/lambda.fa
bwa index ref/lambda.fa 2> ref/index.log
samtools faidx ref/lambda.fa

echo "sample,r1,r2" > samples.csv
while read -r sample from to; do
    for mate in 1 2; do
        zcat "$source/reads/reads_$mate.fq.gz" |
            awk -v from="$from" -v to="$to" 'NR > 4 * from && NR <= 4 * to' |
            gzip -n > "reads/${sample}_$mate.fq.gz"
    done
    echo "$sample,reads/${sample}_1.fq.gz,reads/${sample}_2.fq.gz" >> samples.csv
done <<PAIRS
s1 0 400
s2 400 1200
s3 1200 2400
s4 2400 4000
s5 4000 6400
s6 6400 10000
PAIRS
