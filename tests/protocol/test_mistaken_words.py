"""Words that would be taken for something else are understood, refused or named."""

import sys

import pytest

from jobfit.model.errors import InputError


@pytest.mark.parametrize(
    "argv",
    [("echo a; echo b",), ("./run.sh a", "b"), ("wc {InputFile}",), ("a|b",), ("A=1", "env"), ("cat a/b",)],
)
def test_a_shell_line_in_place_of_the_program_points_to_c(desk, argv):
    with pytest.raises(InputError) as refusal:
        desk.expand(argv=argv)
    assert str(refusal.value).endswith(f"write -c '{' '.join(argv)}'")


def test_a_program_may_have_such_characters_in_its_path(desk):
    desk.write("my tools/a;b", "")
    for program in ("my tools/a;b", "./my tools/{name}", "{tool||{name||x y}}", "./lr=1/run"):
        assert desk.expand(argv=(program,), params=("name=x",)).size == 1
    assert desk.expand(argv=("./not built yet/run",), check_files=False).size == 1


@pytest.mark.parametrize(
    ("parameter", "text", "value"),
    [
        ("x=True", "False", False),
        ("x=False", "T", True),
        ("x=True", "auto", "auto"),
        ("x=3", "10", 10),
        ("x=1", "0.5", 0.5),
        ("x=1", "1e-3", 0.001),
        ("x=0.5", "2", 2.0),
        ("x=0", "false", False),
        ("x=1", "n", "n"),
        ("x='a'", "007", "007"),
        ("x=None", "007", "007"),
        ("x: str = 1", "007", "007"),
        ("x: 'int | float' = None", "0.5", 0.5),
    ],
)
def test_a_function_gets_the_type_of_its_default(desk, parameter, text, value):
    desk.write("fit.py", f"def run({parameter}): print(repr(x))\n")
    assert desk.run(call="fit:run", python=sys.executable, params=(f"x={text}",)) == f"{value!r}\n"


def test_another_tools_directives_in_a_command_file_get_a_notice(desk):
    lines = "#!/bin/bash\n#SBATCH -c 4\n#SBATCH -t 1\n# PBS is slow\ntrue\n#DISBATCH BARRIER\n#$ -cwd\ntrue\n"
    expansion = desk.expand(commands=desk.write("c.txt", lines))
    assert expansion.size == 2
    assert [notice.partition(" is ")[0] for notice in expansion.notices] == [
        "c.txt, line 2: #SBATCH",
        "c.txt, line 6: #DISBATCH",
        "c.txt, line 7: #$",
    ]


def test_defaults_nest_up_to_a_limit(desk):
    assert desk.shown(shell="echo " + "{a||" * 32 + "x" + "}" * 32) == ["echo x"]
    for text in ("{a||" * 33 + "x" + "}" * 33, "{a||" * 20_000, "{" * 99 + "{a||}" + "a||}" * 99):
        for command in ({"shell": f"echo {text}"}, {"argv": ("echo", text)}):
            with pytest.raises(InputError, match="nested past the limit of 32 levels"):
                desk.expand(**command)
