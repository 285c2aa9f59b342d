needs bwa samtools bcftools
[ -d /usr/share/doc/bowtie2/examples/reads ] || needs bowtie2-examples
