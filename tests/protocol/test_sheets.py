"""A sheet gives the same jobs however a spreadsheet saved it."""

import datetime

import openpyxl
import pytest

from jobfit.model.errors import InputError

LINE = "echo {sample} {note} {dose}"
CLEAN = 'sample,note,dose\n007,"a, b; c",1E2\nMüller,"say ""hi""",0.50\n'
JOBS = [
    ("007", {"sample": "007", "note": "a, b; c", "dose": "1E2"}),
    ("Müller", {"sample": "Müller", "note": 'say "hi"', "dose": "0.50"}),
]


def separated(delimiter):
    return CLEAN.replace(", ", "\0").replace(",", delimiter).replace("\0", ", ")


SAVED = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "unicode text": separated("\t").encode("utf-16"),
    "windows-1252": separated(";").encode("cp1252"),
    "sep line": "sep=;\r\n" + separated(";"),
    "quoted sep line": '"sep=|"\n' + separated("|"),
    "spaces": separated(", "),
    "empty rows": "\n,,\n" + CLEAN.replace("\nM", "\n , ,\n\nM") + ",,\n\n",
    "title": "Samples, March 2024\n\n" + CLEAN,
    "padded title": "Sample;;\nExported by;Ann;\n;;\n" + separated(";"),
    "headers": CLEAN.replace("sample,note,dose", " Sample ,NOTE,Dose\xa0"),
    "commented header": "#" + CLEAN + "# the end\n",
    "pasted with its code fence": f"```csv\n{CLEAN}```\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "joined with its header twice": CLEAN.replace("\nM", "\nsample,note,dose\nM"),
}


def read(desk, content, line=LINE):
    return [(job.name, job.values) for job in desk.jobs(shell=line, samples=desk.write("s.csv", content))]


@pytest.mark.parametrize("line", [LINE, "echo {JobName}"])
@pytest.mark.parametrize("way", SAVED)
def test_the_same_jobs_however_it_was_saved(desk, way, line):
    assert read(desk, SAVED[way], line) == JOBS


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("id,name,sample\n1,2,3\n", ["3"]),
        ("sample,file\npolyA,1.fq\ntotal,2.fq\n", ["polyA", "total"]),
        ("sample,CD4+,CD4-\na,1,2\n", ["a"]),
        ("x,ID\n1,2\n", ["2"]),
        ("subject,type\ns1,sample\ns2,control\n", ["s1", "s2"]),
        ('"","dose"\n"s1",1\n', ["s1"]),
        ("subject\na;b\nc\n", ["a;b", "c"]),
        ("My samples\n\nsample\na\nb\n", ["a", "b"]),
        ("subject;dose\ns1;1,5\ns2;2,5\n", ["s1", "s2"]),
        ("subject\tdose, in mg\ns1\t1\n", ["s1"]),
    ],
)
def test_which_column_names_the_job(desk, content, names):
    assert [name for name, _ in read(desk, content, "true")] == names


def test_a_cell_that_spells_a_parameter_is_not_taken_for_the_header(desk):
    sheet = desk.write("s.csv", "subject,type\ns1,control\ns2,case\n")
    assert len(desk.jobs(shell="echo {control} {case||}", params=("control=x",), samples=sheet)) == 2


def test_a_header_that_nothing_confirms_gets_a_notice(desk):
    expansion = desk.expand(shell="echo {JobName}", samples=desk.write("s.csv", "s1\ns2\n"))
    assert expansion.notices == ("s.csv: row 1 ('s1') is taken as the header.",)


def test_a_cell_may_list_several_inputs(desk):
    sheet = desk.write("s.csv", "sample,r1,r2\na,/x;/y,/z\n")
    protocol = desk.protocol("cat {r1} - {InputFile}", head='inputs = ["r1", "r2"]')
    assert desk.shown(protocol=protocol, samples=sheet, check_files=False) == ["cat /x /y - /x /y /z"]


def test_history_is_awaited_in_an_input_column_and_is_text_in_any_other(desk):
    sheet = desk.write("s.csv", "sample,R1,note\na,{History:3-x},{History:4-x}\n")
    protocol = desk.protocol("cat {r1} {note} {p}", head='inputs = ["r1"]')
    assert desk.expand(protocol=protocol, samples=sheet, params=("p={History:5-x}",)).after == (3,)


@pytest.mark.parametrize("run", ["sort -o {sample}.txt in", 'touch "{sample}_1.done"', "echo >> {sample}"])
def test_a_name_cannot_take_a_file_out_of_the_results(desk, run):
    sheet = desk.write("s.csv", "sample,data\n../../x,../../data\n")
    with pytest.raises(InputError, match=r"row 2: .* outside --out"):
        desk.jobs(protocol=desk.protocol(run), samples=sheet)
    assert desk.jobs(protocol=desk.protocol("tool {sample} {data}/in; echo {sample}.txt"), samples=sheet)


def test_columns_match_in_any_case_and_spacing(desk):
    sheet = desk.write("s.csv", "Sample,Read 1,Dose (mg)\na,b,c\n")
    assert desk.shown(shell="echo {SAMPLE} {read_1} {Read 1} {dose_mg}", samples=sheet) == ["echo a b b c"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no header"),
        ("sample,note,dose\n", "no rows under its header"),
        (CLEAN + "007,x,y\n", r"row 2 \('007'\) and s.csv, row 4 \('007'\) would both be called"),
        (CLEAN + "c,x,1,5\n", "row 4: this has 4 cells, but the header in row 1 has 3"),
        (CLEAN + "Exported today\n", "row 4: this has 1 cell"),
        (CLEAN + "Total,,100.5\n", "row 4: this is a row of totals"),
        (CLEAN + "Sum,2,100.50\n", "row 4: this is a row of totals"),
        (CLEAN + ",x,y\n", "row 4: the column 'sample' is empty"),
        (CLEAN + 'c,"x,y\nd,x,y\n', "row 4: a cell's quotes do not pair up"),
        (CLEAN + "c,x,#DIV/0!\n", "row 4: the column 'dose' holds the spreadsheet error"),
        (CLEAN + "c,x\0,y\n", "line 4: this holds a NUL byte"),
        ("sample,note,dose,Note\na,b,c,d\n", "row 1: 2 columns are called 'note'"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as .xlsx or CSV"),
        (CLEAN.encode("utf-8-sig") + b"\xe9,x,y\n", "s.csv is damaged"),
        (b"PK\3\4 cut short", "not an .xlsx workbook"),
    ],
)
def test_an_unclear_sheet_is_refused_with_its_row(desk, content, cause):
    with pytest.raises(InputError, match=cause):
        read(desk, content)


def test_inputs_start_from_the_sheets_folder_and_may_be_left_empty(desk):
    for name in ("a1", "a2", "b1"):
        desk.write(f"lab/reads/{name}", "")
    sheet = desk.write("lab/s.csv", "sample,R1,R2\na,reads/a1,reads/a2\nb,reads/b1,\n")
    protocol = desk.protocol("cat {InputFile} - {r1}", head='inputs = ["r1", "r2"]')
    assert desk.shown(protocol=protocol, samples=sheet) == [
        "cat /lab/reads/a1 /lab/reads/a2 - /lab/reads/a1",
        "cat /lab/reads/b1 - /lab/reads/b1",
    ]
    (desk.folder / "lab/reads/b1").unlink()
    with pytest.raises(InputError, match=r"lab/s.csv, row 3: r1: cannot find .*/lab/reads/b1"):
        desk.jobs(protocol=protocol, samples=sheet)
    assert len(desk.jobs(protocol=protocol, samples=sheet, check_files=False)) == 2


def test_a_cell_overrides_a_parameter_unless_it_is_empty(desk):
    protocol = desk.protocol("echo {ploidy} {rate} {fast}", head="params = {ploidy=1, rate=0.10, fast=true}")
    sheet = desk.write("s.csv", "sample,ploidy\na,4\nb,\n")
    assert desk.shown(protocol=protocol, samples=sheet) == ["echo 4 0.10 true", "echo 1 0.10 true"]
    assert desk.shown(protocol=protocol, samples=sheet, params=("ploidy=2",))[1] == "echo 2 0.10 true"


def workbook(desk, *rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Samples")
    for row in rows:
        sheet.append(row)
    sheet["A3"].number_format = "000"
    book.save(desk.folder / "s.xlsx")
    return "s.xlsx"


def test_a_workbook_is_read_as_it_is_shown(desk):
    rows = [
        ["Title"],
        ["Sample", "Note", "Dose"],
        [7, datetime.date(2024, 3, 1), 0.1 + 0.2],
        [],
        ["1E2", True],
    ]
    expansion = desk.expand(shell=LINE, samples=workbook(desk, *rows))
    assert [list(job.values.values()) for job in expansion.jobs()] == [
        ["007", "2024-03-01", "0.3"],
        ["1E2", "TRUE", ""],
    ]
    assert "only 'Samples' was read" in expansion.notices[0]


def test_a_formula_that_was_never_computed_is_not_taken_for_empty(desk):
    with pytest.raises(InputError, match="formula in C2 has no saved result"):
        desk.jobs(shell=LINE, samples=workbook(desk, ["sample", "note", "dose"], ["a", "b", "=1+1"]))
