"""A GPU is checked before it is trusted, and a faulty one never costs a wrong model."""

import gc
import json
import threading
from dataclasses import replace

import numpy as np
import pytest

from gpucf import FPSGD, CoClustering, Ratings
from gpucf.comm.probe import Finding
from gpucf.device.cuda import backend, probe, self_check
from gpucf.device.cuda.planted import STATISTICS_CHECK
from gpucf.errors import SetupError
from gpucf.fpsgd.options import LOSS_NAMES
from gpucf.io import reading
from gpucf.serving import search
from gpucf.serving.top_check import TOP_CHECK
from gpucf.training import placement
from tests.cuda.device import emulated_cupy
from tests.cuda.emulator.card import CARD
from tests.cuda.emulator.memory import POOL, current
from tests.planted import planted, planted_triples, write_csv
from tests.ranks.threads import run_ranks

WRONG_SIGN = "return {limited(error),", "return {limited(-error),"
TRAP = "  Tally tally = {};", "  Tally tally = {};\n  __trap();"
NO_LOCK = "atomicCAS(locks + stripes[place], 0, 1) != 0", "false"
WRONG_TIES = "score == other_score && row > other_row", "score == other_score && row < other_row"


@pytest.fixture
def checked(monkeypatch, tmp_path):
    """The emulator, with no pass remembered and any data worth it. Lists the checks that run."""
    names, run = [], self_check._run
    (folder := tmp_path / "passes").mkdir()
    monkeypatch.setattr(self_check, "private_cache_folder", lambda name: folder)
    monkeypatch.setattr(self_check, "_passes", {})
    monkeypatch.setattr(
        self_check, "_run", lambda gpu, one: names.append(one.name) or run(gpu, one)
    )
    monkeypatch.setattr(placement, "WORTH_A_GPU", 0)
    monkeypatch.setattr(search, "WORTH_A_GPU", 0)
    with emulated_cupy(self_checks=True):
        yield names


@pytest.fixture
def damage(monkeypatch):
    """Replaces some text in the kernels' sources, on the given cards."""

    def replace(old, new, cards=range(CARD.count), intact=backend.source_text):
        def source_text(file):
            return intact(file).replace(old, new) if current.index in cards else intact(file)

        monkeypatch.setattr(backend, "source_text", source_text)

    return replace


def fit(ratings=None, kind=FPSGD, **options):
    options = {"factors": 8, **options} if kind is FPSGD else options
    return kind(epochs=1, threads=1, **options).fit(planted() if ratings is None else ratings)


@pytest.mark.parametrize(
    "model",
    [
        *(FPSGD(factors=8, loss=loss) for loss in LOSS_NAMES),
        FPSGD(factors=1),
        FPSGD(factors=128),
        FPSGD(factors=128, loss="bpr", l1=0.1, non_negative=True),
        FPSGD(factors=1024, l1=0.1),
        CoClustering(),
        CoClustering(divergence="i-divergence"),
    ],
    ids=lambda model: model.self_checks(clicks=False)[0].name,
)
def test_sound_kernels_pass(gpu, model):
    model.self_checks(clicks=False)[0].run(gpu)


@pytest.mark.parametrize(
    ("fault", "options", "cause"),
    [
        (WRONG_SIGN, {}, "FPSGD .8 factors, the squared loss.*are wrong"),
        (TRAP, {}, "FPSGD.*trapped"),
        (NO_LOCK, {}, "user factors are wrong"),
        (("-fit.slope, tile", "fit.slope, tile"), {"loss": "bpr"}, "bpr loss.*steps are wrong"),
        (("error * error", "error"), {"kind": CoClustering}, "co-clustering.*costs are wrong"),
        (("+ shrinkage) : 0.0", ") : 0.0"), {}, "statistics.*user biases are wrong"),
    ],
)
def test_cuda_stops_at_a_broken_kernel_and_auto_takes_the_cpu(
    checked, damage, caplog, fault, options, cause
):
    damage(*fault)
    with pytest.raises(SetupError, match=f"failed the self-check of .*{cause}"):
        fit(device="cuda", **options)
    model = fit(device="auto", **options)
    assert model.summary["device"] == "cpu"
    assert "Using the CPU. cuda:0 (Emulated GPU) failed the self-check" in caplog.text
    on_cpu = fit(device="cpu", **options)
    np.testing.assert_equal(model.parameters.arrays(), on_cpu.parameters.arrays())


def test_a_pass_holds_for_one_card_driver_version_and_rule(checked, monkeypatch):
    def checks_run(**options):
        checked.clear()
        self_check._passes.clear()  # as in a new process
        assert (
            fit(**{"device": "cuda", "choices": False, **options})
            .summary["device"]
            .startswith("cuda")
        )
        return len(checked)

    assert [checks_run(), checks_run(), checks_run(factors=9)] == [2, 0, 1]
    assert checks_run(device="cuda:1") == 2
    monkeypatch.setattr(CARD, "driver_version", 13010)
    assert checks_run() == 2
    monkeypatch.setattr("gpucf.__version__", "99")
    assert checks_run() == 2


def test_clicks_are_checked_with_their_own_loss_and_top_n(checked):
    fit(Ratings.from_arrays(*planted_triples()[:2]), device="cuda")
    assert {"FPSGD (8 factors, the bpr loss)", "top-N"} <= set(checked)


def test_one_broken_card_moves_every_rank(checked, damage, caplog):
    damage(*WRONG_SIGN, cards=[1])
    models = run_ranks(2, lambda comm: fit(device="auto", comm=comm))
    assert [model.summary["device"] for model in models] == ["cpu", "cpu"]
    assert "On rank 1: cuda:1" in caplog.text
    with pytest.raises(SetupError, match="On rank 1: cuda:1"):
        run_ranks(2, lambda comm: fit(device="cuda", comm=comm))


def test_serving_checks_top_n(checked, damage, caplog):
    model = fit(device="cpu")
    expected = model.recommend()
    damage(*WRONG_TIES)
    model.device = "auto"
    np.testing.assert_equal(model.recommend(), expected)
    assert "failed the self-check of top-N" in caplog.text
    model.device = "cuda"
    with pytest.raises(SetupError, match=r"top-N.*listed items are wrong"):
        model.recommend()


def test_doctor_checks_again_and_withdraws_a_pass(checked, damage, command, monkeypatch):
    def finding():
        return json.loads(command("doctor", "--json")[1])["self-check"]

    monkeypatch.setattr(CARD, "count", 1)
    monkeypatch.setattr("gpucf.diagnosis.probe_mpi", lambda: Finding(False, "not probed"))
    assert finding()["usable"]
    assert {STATISTICS_CHECK.name, TOP_CHECK.name, "co-clustering (euclidean)"} <= set(checked)
    damage(*WRONG_TIES)
    assert "failed the self-check of top-N" in finding()["detail"]
    with pytest.raises(SetupError, match="top-N"):
        self_check.verify(backend.CudaBackend(0), [TOP_CHECK])


@pytest.mark.parametrize("device_option", ["cuda", "auto"])
@pytest.mark.parametrize("has_passed", [False, True])
def test_kernels_load_while_the_file_is_read(
    checked, tmp_path, monkeypatch, device_option, has_passed
):
    def source_text(file, intact=backend.source_text):
        if file == "sgd.cu":
            is_compiling.set()
        return intact(file)

    def read_ratings(*arguments, read=reading.read_ratings, **options):
        assert is_compiling.wait(60)
        return read(*arguments, **options)

    if has_passed:
        fit(device="cuda")
    is_compiling = threading.Event()
    write_csv(tmp_path / "ratings.csv", *planted_triples())
    monkeypatch.setattr(placement, "WORTH_A_GPU", 100)
    monkeypatch.setattr(backend, "source_text", source_text)
    monkeypatch.setattr(reading, "read_ratings", read_ratings)
    assert fit(tmp_path / "*.csv", device=device_option).summary["device"] == "cuda:0"


def test_auto_starts_no_gpu_for_small_data_and_is_quiet_with_none(checked, monkeypatch, caplog):
    caplog.set_level("INFO", "gpucf")
    monkeypatch.setattr(probe, "has_driver", lambda: True)
    monkeypatch.setattr(placement, "WORTH_A_GPU", len(planted()) + 1)
    assert fit().summary["device"] == "cpu"
    assert not checked and "in the time that a GPU starts" in caplog.text
    monkeypatch.setattr(placement, "WORTH_A_GPU", 0)
    monkeypatch.setattr(CARD, "count", 0)
    assert fit().summary["device"] == "cpu"
    assert "Using the CPU" not in caplog.text


@pytest.mark.parametrize(
    "model", [FPSGD(factors=4), FPSGD(factors=4, loss="bpr"), CoClustering(starts=1)]
)
def test_a_fit_leaves_no_memory_on_the_card(emulated_gpu, model):
    """With no garbage collection, which arrays in a reference cycle would wait for."""
    gc.collect()
    emulated_gpu.release_memory()
    before = POOL.total_bytes()
    gc.disable()
    try:
        model = replace(model, device="cuda").fit(planted(users=60), test_size=0.1)
        assert POOL.total_bytes() <= before
    finally:
        gc.enable()
