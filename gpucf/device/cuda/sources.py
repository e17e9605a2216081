"""Finds the CUDA sources, and turns one into the text and options that NVRTC is given."""

import re
from collections.abc import Mapping
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
# Inside the package once installed, beside it in a checkout.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

Constants = Mapping[str, int | str]

_LOCAL_INCLUDE = re.compile(r'#include "(.+)"')


def source_text(file: str | Path) -> str:
    """A file of `KERNELS`, or any other by its absolute path, with our headers pasted in once.

    CuPy's cache is keyed by this text, and would not notice an edit to an included file.
    """
    pasted: set[str] = set()

    def lines_of(path: Path) -> list[str]:
        lines = [f'#line 1 "{path.name}"']
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            include = _LOCAL_INCLUDE.match(line)
            if include and include[1] not in pasted:
                pasted.add(include[1])
                lines += [*lines_of(KERNELS / include[1]), f'#line {number + 1} "{path.name}"']
            else:
                lines.append("" if include or line == "#pragma once" else line)
        return lines

    return "\n".join(lines_of(KERNELS / file)) + "\n"


def compile_options(constants: Constants) -> tuple[str, ...]:
    """Each constant becomes a macro; True and False become 1 and 0."""
    macros = (
        f"-D{name}={value if isinstance(value, str) else int(value)}"
        for name, value in sorted(constants.items())
    )
    return ("--std=c++17", *macros)
