"""gpucf inside a host program that forks, and that has thread pools of its own."""

import ast
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info, threadpool_limits

import gpucf
from gpucf import Ratings
from gpucf.data.ids import IdMap
from gpucf.jit.compiler import kernel
from tests.planted import planted
from tests.ranks.models import small

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
PATIENCE = 30  # seconds, after which a wait counts as a hang
forking = threading.Event()


def in_child(check):
    """Fails unless `check()` returns in a forked child."""
    forking.clear()
    # The last hook to be registered runs first, so this comes before gpucf's.
    os.register_at_fork(before=forking.set)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@contextmanager
def paused_in(work, until):
    """Within this, another thread is inside `work(pause)`. It goes on when `until` is set."""
    arrived = threading.Event()
    until.clear()

    def pause(*_):
        arrived.set()
        assert until.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work, pause)
        assert arrived.wait(PATIENCE)
        try:
            yield future
        finally:
            until.set()
        future.result()


def pools():
    sizes = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    return sizes | {"cpu": pyarrow.cpu_count(), "io": pyarrow.io_thread_count()}


@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["numba", "llvm"])
def test_a_child_can_compile_after_a_fork_during_a_compilation(lock):
    def compile_slowly(pause):
        with lock:
            pause()

    with paused_in(compile_slowly, until=forking):
        in_child(lambda: kernel(lambda x: x + 1)(1))


def test_a_child_can_import_what_was_being_imported(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text("import gpucf\ngpucf.pause()\n")
    monkeypatch.setattr(gpucf, "__path__", [*gpucf.__path__, str(tmp_path)])

    def import_slowly(pause):
        monkeypatch.setattr(gpucf, "pause", pause, raising=False)
        __import__("gpucf.slow")

    with paused_in(import_slowly, until=forking):
        in_child(lambda: __import__("gpucf.slow"))
    del sys.modules["gpucf.slow"], gpucf.slow


def test_a_child_can_compute_a_cached_property_that_was_being_computed(monkeypatch):
    compute, ids = IdMap.raw.func, Ratings.from_arrays([7], [8], [1]).users
    vars(ids).pop("raw", None)

    def compute_slowly(pause):
        monkeypatch.setattr(IdMap.raw, "func", pause)
        return ids.raw

    with paused_in(compute_slowly, until=threading.Event()):
        monkeypatch.setattr(IdMap.raw, "func", compute)
        in_child(lambda: ids.raw)


def test_no_module_calls_blas():
    """It can hang a fork. Only training may use BLAS, since a job keeps that to one thread."""
    banned = {"dot", "matmul", "tensordot", "inner", "corrcoef", "cov", "lstsq", "solve", "svd"}
    training = "als/*/passes.py", "fpsgd/priors.py", "fpsgd/trainer.py", "training/features.py"
    for path in Path(gpucf.__file__).parent.rglob("*.py"):
        may_call = any(map(path.match, training))
        for node in ast.walk(ast.parse(path.read_text())):
            assert may_call or not isinstance(node, ast.MatMult), path
            if isinstance(node, ast.Attribute) and ast.unparse(node).startswith("np."):
                assert may_call or node.attr not in banned, path


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize(
    ("algorithm", "options"), [("fpsgd", {"factors": 128}), ("coclustering", {})]
)
def test_serving_starts_no_threads_of_blas(algorithm, options):
    """OpenBLAS ends its threads at a fork, and starts them again when it has work for them."""
    ratings = planted()
    model = small(algorithm, epochs=1, **options).fit(ratings)

    def foreign_threads():
        return len(list(Path("/proc/self/task").iterdir())) - threading.active_count()

    def serve():
        before = foreign_threads()
        model.recommend_from([1, 2], [5, 1])
        model.update(Ratings.from_arrays([1, 900], [900, 2], [5, 1]))
        model.recommend(), model.similar_items(), model.evaluate(ratings)
        assert foreign_threads() == before

    with threadpool_limits(4):
        in_child(serve)


def fitting(threads):
    return lambda pause: small(epochs=1, threads=threads).fit(planted(), on_epoch=pause)


def test_overlapping_fits_leave_the_pools_as_they_were():
    small(epochs=1).fit(planted())  # loads whatever libraries it needs
    before, first_may_end = pools(), threading.Event()
    with (
        paused_in(fitting(1), until=first_may_end) as first,
        paused_in(fitting(3), until=threading.Event()),
    ):
        assert pyarrow.cpu_count() == 1
        first_may_end.set()
        first.result()
        assert pyarrow.cpu_count() == 3
    assert pools() == before


def test_a_child_that_is_forked_during_a_fit_has_the_hosts_pools_and_can_fit():
    small(epochs=1).fit(planted())
    before = pools()

    def check():
        assert pools() == before
        small(epochs=1, threads=2).fit(planted())
        assert pools() == before

    with paused_in(fitting(1), until=threading.Event()):
        in_child(check)
