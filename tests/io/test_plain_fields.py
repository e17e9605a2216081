import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gpucf.io.formats.plain_fields import PlainFields

INTEGERS = st.integers(-(2**64), 2**64).map(str) | st.integers(0, 10**9).map(str)
DECIMALS = st.from_regex(r"-?[0-9]{1,9}(\.[0-9]{0,9})?", fullmatch=True)
TEXT = st.text("01.-e é", max_size=20)
ROWS = st.lists(st.tuples(INTEGERS, DECIMALS, TEXT), min_size=1, max_size=30)


def is_plain(text):
    digits = text.removeprefix("-")
    return digits.isdecimal() and str(int(text)) == text and -(2**63) <= int(text) < 2**63


@settings(max_examples=100)
@given(ROWS, st.permutations(range(3)), st.sampled_from(["\n", "\r\n"]))
def test_columns_are_those_of_a_plain_split(rows, order, end):
    block = end + "".join(",".join(row[at] for at in order) + end for row in rows)
    fields = PlainFields.of(block.encode(), ",", 3)
    for column, kind in enumerate(order):
        cells = [row[kind] for row in rows]
        assert fields.text(column).to_pylist() == cells
        expected = list(map(int, cells)) if all(map(is_plain, cells)) else cells
        assert fields.integers_or_text(column).to_pylist() == expected
        decimals = fields.decimals(column, ".")
        assert decimals is not None or kind != 1
        if decimals is not None:
            assert decimals.to_pylist() == np.array(list(map(float, cells)), np.float32).tolist()


@given(st.lists(st.integers(0, 6), min_size=2, max_size=60))
def test_uneven_lines_are_left_alone(widths):
    widths = [3, *widths]
    block = "".join(",".join("7" * width) + "\n" for width in widths)
    assert (PlainFields.of(block.encode(), ",", 3) is None) == (set(widths) != {3})


def test_a_lone_carriage_return_is_left_alone():
    assert PlainFields.of(b"1,10\r\n2,11\r\n", ",", 2)
    assert PlainFields.of(b"1,10\n2,\r11\n", ",", 2) is None
