import pytest

from jobfit.model.errors import InputError
from jobfit.model.formula import evaluate, parse_amount
from jobfit.model.units import GIB, MIB


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1.5GiB", 1536 * MIB),
        ("2 * input + 1G", 21 * GIB),
        ("input/4+512m", 3 * GIB),
        ("2 * (input - 1 G)", 18 * GIB),
        ("min(4 * input, 16G)", 16 * GIB),
        ("max(input * .01, 1G)", GIB),
        ("1G - input", 0),
        ("2 * 1G", 2 * GIB),
    ],
)
def test_value_for_ten_gibibytes_of_input(text, size):
    assert evaluate(parse_amount(text), 10 * GIB) == size


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2048", "has no unit"),
        ("2 * 1024", "has no unit"),
        ("input + 100", "beside '\\+' has no unit"),
        ("min(input, 4)", "has no unit"),
        ("input * input", "two sizes"),
        ("input / (1 - 1)", "other than 0"),
        ("input ** 2", "out of place"),
        ("2 * inputs", "'inputs' is out of place"),
        ("(input", "'\\)' is missing"),
        ("input +", "ends too soon"),
        ("__import__('os')", "out of place"),
        ("(" * 500 + "input", "longer than"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_amount(text)
