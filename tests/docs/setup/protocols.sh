needs bwa samtools bcftools
python3 - <<'PYTHON'
import random

genome = "".join(random.Random(1).choices("ACGT", k=5000))
print(f">chr\n{genome}", file=open("ref.fa", "w"))
mutant = genome[:2500] + "AC"[genome[2500] == "A"] + genome[2501:]
reverse = mutant[::-1].translate(str.maketrans("ACGT", "TGCA"))
with open("r1.fq", "w") as first, open("r2.fq", "w") as second:
    for start in range(0, 4700, 10):
        print(f"@{start}\n{mutant[start:][:80]}\n+\n{'I' * 80}", file=first)
        print(f"@{start}\n{reverse[4700 - start:][:80]}\n+\n{'I' * 80}", file=second)
PYTHON
bwa index ref.fa
samtools faidx ref.fa
printf 'sample,r1,r2\na,r1.fq,r2.fq\nb,r1.fq,r2.fq\n' > samples.csv
