stand_in fit
printf 'subject\ns01\ns02\n' > subjects.csv
python3 -c 'import openpyxl; book = openpyxl.Workbook(); book.active.append(["subject"]); book.active.append(["s01"]); book.save("subjects.xlsx")'
python3 -m venv --without-pip ~/envs/meg
