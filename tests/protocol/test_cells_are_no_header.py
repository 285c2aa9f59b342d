"""A cell that holds a word which the command has in braces does not make its row the header."""

import pytest


@pytest.mark.parametrize(
    "sheet",
    [
        "sample,type\na,normal\nb,tumor\nc,normal\n",
        "patient,type\nb,tumor\nc,normal\n",
        "patient;type;age\na;normal;31\nb;Tumor;40\nc;normal;52\n",
        "sample\ttype\na\tnormal\n\nb\ttumor\nc\tnormal\n",
        "#sample,type\nb,tumor\nc,normal\n",
        "A title\nsample,type\na,normal\nb,tumor\nc,normal\n",
        "type\nnormal\ntumor\nblood\n",
        '"type"\n"a","normal"\n"b","tumor"\n"c","normal"\n',
    ],
)
def test_a_sheet_is_refused_rather_than_cut_short(jobfit, sheet):
    jobfit.write("s.csv", sheet)
    said = jobfit.run("submit", "--samples", "s.csv", "-c", "echo {JobName} {tumor}", code=2).stderr
    assert "{tumor}" in said and "looks like the header" in said


@pytest.mark.parametrize("above", ["A title\n", "Project,X\n", "Name,Kim\n\n", "# about tumor\n"])
def test_a_header_is_still_found_below_a_title(jobfit, above):
    jobfit.write("s.csv", above + "sample,tumor\na,t1\nb,t2\n")
    jobfit.submit("--no-worker", "--samples", "s.csv", "-c", "echo {tumor}")
    assert [job["values"]["tumor"] for job in jobfit.jobs()] == ["t1", "t2"]
