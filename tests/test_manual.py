"""Runs the README and the nightly page as written, and checks links and the Python reference."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpucf
from gpucf import errors
from gpucf.comm.probe import find_mpiexec
from tests.cuda.device import cuda_device
from tests.planted import planted_triples, write_csv

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SET_UP = ("make ", "pip install ", "python3 -m venv ")
CLASSES = ["Model", "Auto", "FPSGD", "ALS", "CoClustering", "Ratings"]
# Other modules of the package use these members, so they have no underscore. Users do not.
INTERNAL = {
    "also_sets", "from_trained", "from_triples", "plan", "plan_choices", "read_file", "read_libmf",
    "repeats", "reviewed", "search_ranges", "self_checks", "settled", "split_by", "takes_features",
    "warm_starts",
}  # fmt: skip


def commands_of(block):
    """In a block that also shows output, the commands are the lines that follow a prompt."""
    lines = re.findall(r"^\$ (.*)", block, re.MULTILINE) or block.splitlines()
    return [line for line in lines if not line.startswith(SET_UP)]


def run_line(line, command):
    words = shlex.split(line.replace("python -m gpucf.train", "gpucf train"), comments=True)
    if words[0] == "mpiexec":
        program = words.index("gpucf")
        ranks = [find_mpiexec(), *words[1:program], sys.executable, "-m", *words[program:]]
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
    titles = "".join(f"{item},Film {item}\n" for item in np.unique(items))
    (tmp_path / "movies.csv").write_text("movieId,title\n" + titles)

    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert len(blocks) >= 3
    for language, text in blocks:
        if language == "python":
            exec(text, {})
            continue
        for line in commands_of(text):
            status, out, messages = run_line(line, command)
            assert status == 0, f"{line}\n{messages}"
            assert out or Path(shlex.split(line, comments=True)[-1]).stat().st_size


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_nothing_installs_gpucf_from_an_index(page):
    """The name is not ours on PyPI."""
    assert not re.findall(r"""pip install ["']?gpucf(?!\S* @ )""", page.read_text())


def spelled(name, value):
    """A name as the reference must show it: with its parameters, if it is called."""
    if not callable(value) or name in ("Model", "Ratings") or name.endswith("Error"):
        return name
    parameters = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(value).parameters.values()
        if one.name != "self"
    ]
    call = name + str(inspect.Signature(parameters))
    return re.sub(r"<function .*? at \w+>|<factory>", "...", call).replace("'", '"')


def public_names():
    yield from ((name, getattr(gpucf, name)) for name in gpucf.__all__)
    yield from inspect.getmembers(errors, inspect.isclass)
    yield from ((name, None) for name in inspect.signature(gpucf.Ratings).parameters)
    for kind in (getattr(gpucf, name) for name in CLASSES):
        options = inspect.signature(kind).parameters  # the constructor's signature shows these
        yield from (member for member in inspect.getmembers(kind) if member[0] not in options)


def test_the_reference_has_every_public_name_with_its_signature():
    spans = re.findall(r"`(?:Ratings\.|model\.)?([^`]+)`", prose_of(ROOT / "docs/python.md"))
    wanted = {
        spelled(name, value)
        for name, value in public_names()
        if not name.startswith("_") and name not in INTERNAL
    }
    assert not wanted - {" ".join(span.split()) for span in spans}
