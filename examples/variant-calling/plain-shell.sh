#!/bin/bash
# plain-shell.sh DIR: the same analysis with no jobfit, into DIR/plain/merged.vcf, to compare results with.
set -euo pipefail

cd "${1:?usage: plain-shell.sh DIR}"
mkdir -p plain
calls=()
while IFS=, read -r sample r1 r2; do
    bwa mem -R "@RG\tID:$sample\tSM:$sample" ref/lambda.fa "$r1" "$r2" | samtools sort -o "plain/$sample.bam"
    bcftools mpileup -Ou -f ref/lambda.fa "plain/$sample.bam" | bcftools call --ploidy 1 -mv -Oz -o "plain/$sample.vcf.gz"
    bcftools index -f "plain/$sample.vcf.gz"
    calls+=("plain/$sample.vcf.gz")
done < <(tail -n +2 samples.csv) 2> plain/log
bcftools merge -o plain/merged.vcf "${calls[@]}"
