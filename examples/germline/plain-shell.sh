#!/bin/bash
# plain-shell.sh DIR: the same analysis with no jobfit, into DIR/plain/, to compare results with.
set -euo pipefail

cd "${1:?usage: plain-shell.sh DIR}"
rm -rf plain && mkdir plain && cd plain
exec 2> log
bwa index -p genome ../ref.fa

tail -n +2 ../samples.csv | while IFS=, read -r _ sample _ lane _ r1 r2; do
    bwa mem -R "@RG\tID:$sample.$lane\tSM:$sample" genome "../$r1" "../$r2" | samtools sort -o "$sample.$lane.bam"
done
for sample in t1 n1 t2 n2; do
    samtools merge -o "$sample.bam" "$sample".L?.bam
    samtools index "$sample.bam"
done
while read -r chr; do
    bcftools mpileup -Ou -r "$chr" -f ../ref.fa {t1,n1,t2,n2}.bam | bcftools call --ploidy 1 -mv -Oz -o "$chr.vcf.gz"
done < ../contigs.txt
bcftools concat -o cohort.vcf chr?.vcf.gz

sites() { bcftools view -s "$1" -c 1 cohort.vcf | bcftools query -f '%CHROM:%POS\n' | sort; }
for n in 1 2; do comm -23 <(sites "t$n") <(sites "n$n") > "p$n.somatic.txt"; done
