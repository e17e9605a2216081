"""Runs the commands and the Python of the README and of the nightly page, in their order."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpucf.comm.probe import find_mpiexec
from tests.cuda.device import cuda_device
from tests.planted import planted_triples, write_csv

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_line(line, command):
    words = shlex.split(line.replace("python -m gpucf.train", "gpucf train"), comments=True)
    if words[0] == "mpiexec":
        ranks = [find_mpiexec(), *words[1:3], sys.executable, "-m", *words[3:]]
        result = subprocess.run(ranks, capture_output=True, text=True)
        return result.returncode, result.stdout, result.stderr
    assert words[0] == "gpucf"
    if "cuda" not in words:
        return command(*words[1:])
    with cuda_device():
        return command(*words[1:])


@pytest.mark.parametrize("page", ["README.md", "docs/nightly.md"])
def test_the_page_runs_as_written(page, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users, items, values = planted_triples(users=200, items=100, noise=0.8)
    places = np.arange(len(users))
    files = {"ratings.csv": (places >= 100) & (places % 20 > 0), "tonight.csv": places >= 0}
    for name, rows in (files | {"test.csv": slice(50, 150)}).items():
        write_csv(tmp_path / name, users[rows], items[rows], values[rows])
    write_csv(tmp_path / "today.csv", users[:50], items[:50], values[:50])
    write_csv(tmp_path / "pairs.csv", users[:50], items[:50], header="user,item")

    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert len(blocks) >= 3
    for language, text in blocks:
        if language == "python":
            exec(text, {})
            continue
        for line in text.splitlines():
            if not line.startswith("make "):
                status, out, errors = run_line(line, command)
                assert status == 0, f"{line}\n{errors}"
                assert out or Path(line.split()[-1]).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
