"""Whatever a table holds, it fits the terminal."""

import os
import random

import pytest

from jobfit.cli.display.screen import Screen, plain, width_of
from jobfit.cli.display.table import Column, table


@pytest.fixture
def screen():
    leader, follower = os.openpty()
    with open(leader, "rb"), open(follower, "w", encoding="utf-8") as stream:
        yield Screen(stream)


@pytest.mark.parametrize("seed", range(3))
def test_no_line_is_too_wide_and_the_last_column_loses_nothing(screen, seed):
    dice = random.Random(seed)

    def words(most):
        return " ".join(dice.choice(["a", "試料", "1.25s", "x" * 30]) for _ in range(dice.randint(0, most)))

    for screen.console.width in range(40, 121):
        columns = [Column("A", narrowest=dice.choice([None, 6, 14])) for _ in range(dice.randint(1, 7))]
        cells = [words(6 if column.narrowest else 1) for column in columns]
        why = "w" + words(20).replace("x", "y").replace("試料", "理由").replace("a", "b").replace(
            "1.25s", "c"
        )
        lines = list(table(screen, [*columns, Column("", narrowest=24)], [[*cells, why]]))
        assert max(map(width_of, lines)) <= screen.width
        shown = "".join(plain(line) for line in lines).partition("w")[2]
        assert shown.replace(" ", "") == why[1:].replace(" ", "")
