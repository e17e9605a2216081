"""The benchmarks reach into the package, so a rename there can break them unseen."""

from pkgutil import resolve_name

import pytest

from bench.__main__ import SECTIONS


@pytest.mark.parametrize("section", SECTIONS)
def test_each_section_can_be_imported(section):
    assert callable(resolve_name(f"bench.{SECTIONS[section]}"))
