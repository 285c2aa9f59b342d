stand_in fetch
seq 100 | tee a.txt > b.txt
