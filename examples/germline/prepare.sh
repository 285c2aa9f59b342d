#!/bin/bash
# prepare.sh DIR: two tumour-normal pairs of two lanes each, from the lambda reads of Debian's bowtie2-examples.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
source=${BOWTIE2_EXAMPLES:-/usr/share/doc/bowtie2/examples}
mkdir -p "${1:?usage: prepare.sh DIR}/reads"
cd "$1"
[ "$here" = "$PWD" ] || cp "$here/germline.toml" .

# The phage has one chromosome, so it is cut into three.
zcat "$source/reference/lambda_virus.fa.gz" | tail -n +2 | grep . |
    awk 'NR % 240 == 1 { print ">chr" ++n } { print }' > ref.fa
samtools faidx ref.fa
cut -f1 ref.fa.fai > contigs.txt

echo "patient,sample,status,lane,qc,r1,r2" > samples.csv
from=0
while read -r patient sample status count; do
    for lane in L1 L2; do
        for mate in 1 2; do
            zcat "$source/reads/reads_$mate.fq.gz" |
                awk -v from="$from" -v count="$count" 'NR > 4 * from && NR <= 4 * (from + count)' |
                gzip -n > "reads/${sample}_${lane}_R$mate.fq.gz"
        done
        qc=$([ $lane = L1 ] && echo yes || echo no)
        echo "$patient,$sample,$status,$lane,$qc,reads/${sample}_${lane}_R1.fq.gz,reads/${sample}_${lane}_R2.fq.gz"
        from=$((from + count))
    done
done >> samples.csv <<SAMPLES
p1 t1 tumour 1500
p1 n1 normal 300
p2 t2 tumour 2000
p2 n2 normal 500
SAMPLES
