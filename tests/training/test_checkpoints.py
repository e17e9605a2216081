import errno
import signal

import numpy as np
import pytest

import gpucf
from gpucf.cli.app import main
from gpucf.errors import ModelFileError, OptionError, OutputError, PreemptedError
from gpucf.trained.archive import read_archive, write_archive
from gpucf.training.driver import Driver, diverged
from tests.planted import planted
from tests.ranks.models import SMALL, assert_same_model, small
from tests.ranks.threads import run_ranks

each_algorithm = pytest.mark.parametrize("algorithm", SMALL)
TRAIN, HELD_OUT = planted(users=120, items=60, density=0.8, rank=2).split(0.15, seed=5)
TONIGHT = TRAIN.select(np.arange(len(TRAIN)) > 0)


class Crash(Exception):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.checkpoint"


def train(size, algorithm="fpsgd", crash_at=None, ratings=TRAIN, data=None, **options):
    """Rank 0's model and how many epochs it ran. `crash_at` counts the epochs of this attempt."""

    def work(comm="none"):
        epochs = []

        def watch(epoch):
            epochs.append(epoch)
            if len(epochs) == crash_at:
                raise Crash

        model = small(algorithm, comm=comm, checkpoint_interval=0, **options)
        return model.fit(ratings, on_epoch=watch, **data or {}), len(epochs)

    return work() if size == 1 else run_ranks(size, work)[0]


def crash(*arguments, **options):
    with pytest.raises(Crash):
        train(*arguments, **options)


def without_times(history):
    return [{**vars(epoch), "seconds": None} for epoch in history]


@each_algorithm
@pytest.mark.parametrize(
    ("size", "options"),
    [
        (1, {"data": {"test": HELD_OUT}}),  # with trial runs first
        (1, {"data": {"validation": HELD_OUT}}),
        (2, {"data": {"validation": HELD_OUT}, "epochs": 9}),
        (3, {"data": {"test_size": 0.1}, "epochs": 6}),
    ],
)
def test_a_job_that_crashes_twice_ends_as_an_unbroken_one(path, algorithm, size, options):
    unbroken, epochs = train(size, algorithm, **options)
    first = max(epochs // 3, 2)
    crash(size, algorithm, first, checkpoint=path, **options)
    crash(size, algorithm, epochs - first + 1, checkpoint=path, **options)
    resumed, ran = train(size, algorithm, checkpoint=path, **options)
    assert ran == 1
    assert_same_model(resumed, unbroken)
    assert without_times(resumed.history) == without_times(unbroken.history)


@each_algorithm
def test_another_number_of_threads_gives_the_same_bits(path, algorithm):
    crash(1, algorithm, 3, checkpoint=path, epochs=5, threads=3)
    resumed = train(1, algorithm, checkpoint=path, epochs=5, threads=1)[0]
    assert_same_model(resumed, train(1, algorithm, epochs=5, threads=3)[0])


@each_algorithm
@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 2)])
def test_another_number_of_ranks_continues(path, algorithm, before, after):
    options = {"epochs": 20, "data": {"test": HELD_OUT}}
    unbroken, epochs = train(before, algorithm, **options)
    crash(before, algorithm, epochs, checkpoint=path, **options)
    resumed, ran = train(after, algorithm, checkpoint=path, **options)
    assert ran == 1
    pairs = TRAIN.to_arrays()[:2]
    assert np.abs(resumed.predict(*pairs) - unbroken.predict(*pairs)).mean() < 0.02


@each_algorithm
def test_a_checkpoint_moves_between_devices(path, algorithm, device):
    options = {"epochs": 20, "data": {"validation": HELD_OUT}}
    expected, epochs = train(1, algorithm, **options)
    options["checkpoint"] = path
    crash(1, algorithm, epochs - 3, device="cpu", **options)
    crash(1, algorithm, 2, device=device, **options)
    resumed = train(1, algorithm, device="cpu", **options)[0]
    assert resumed.history[-1].train == pytest.approx(expected.history[-1].train, rel=0.02)
    scores = resumed.evaluate(HELD_OUT)
    assert scores["rmse"] < 0.9 * scores["baseline_rmse"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, r"seed \(--seed\) was 0 and is now 1"),
        ({"learning_rate": 0.01}, "was not given and is now 0.01"),
        ({"algorithm": "coclustering"}, r"job: algorithm \S+ was fpsgd and is now coclustering\."),
        ({"data": {"test_size": 0.1}}, "test_size"),
    ],
)
def test_changed_options_are_refused_by_name(path, change, words):
    crash(1, crash_at=2, checkpoint=path, epochs=4)
    before = path.read_bytes()
    with pytest.raises(OptionError, match=words):
        train(2, checkpoint=path, epochs=4, **change)
    assert path.read_bytes() == before


def test_an_option_that_the_checkpoint_predates_counts_as_its_default(path):
    crash(1, crash_at=2, checkpoint=path, epochs=4)
    header, arrays = read_archive(path, "checkpoint")
    del header["options"]["seed"]
    write_archive(path, "checkpoint", header, arrays)
    with pytest.raises(OptionError, match="was 0 and is now 1"):
        train(1, checkpoint=path, epochs=4, seed=1)
    assert train(1, checkpoint=path, epochs=4)[1] == 3


@pytest.mark.parametrize(
    ("size", "change", "words"),
    [
        (1, {"ratings": TONIGHT}, "the training data has changed"),
        (2, {"ratings": TONIGHT, "seed": 1}, "is now 1; the training data has changed"),
        (2, {"data": {"test": HELD_OUT}}, "the test data has changed"),
    ],
)
def test_changed_data_trains_afresh_and_the_old_work_is_kept(path, size, change, words, caplog):
    crash(1, crash_at=3, checkpoint=path, epochs=4)
    model, ran = train(size, checkpoint=path, epochs=4, **change)
    assert ran == 4 and words in caplog.text and f"{path}.stale" in caplog.text
    assert_same_model(model, train(size, epochs=4, **change)[0])
    assert train(1, checkpoint=f"{path}.stale", epochs=4)[1] == 2


def test_nights_that_are_all_interrupted_leave_one_stale_file(path):
    for night in range(3):
        crash(1, crash_at=2, checkpoint=path, ratings=TRAIN.select(np.arange(len(TRAIN)) > night))
    assert sorted(one.name for one in path.parent.iterdir()) == [path.name, f"{path.name}.stale"]


def test_a_job_on_the_wrong_data_that_is_stopped_in_time_moves_nothing(path):
    crash(1, crash_at=3, checkpoint=path, epochs=4)

    def interrupt(epoch):
        raise Crash

    with pytest.raises(Crash):
        small(checkpoint=path, epochs=4).fit(TONIGHT, on_epoch=interrupt)
    assert train(1, checkpoint=path, epochs=4)[1] == 2


def test_a_stale_checkpoint_that_cannot_be_moved_is_not_overwritten(path, tmp_path):
    crash(1, crash_at=3, checkpoint=path, epochs=4)
    (tmp_path / "job.checkpoint.stale").mkdir()
    with pytest.raises(OutputError, match="Move or delete it"):
        train(2, checkpoint=path, epochs=4, ratings=TONIGHT)
    small(checkpoint=path, epochs=4).fit(TONIGHT).save(tmp_path / "model.npz")
    assert train(1, checkpoint=path, epochs=4)[1] == 2


def test_a_stale_checkpoint_does_not_choose_the_algorithm(path):
    crash(1, crash_at=2, checkpoint=path, epochs=4)
    users, items, values = TRAIN.to_arrays()
    clicks = gpucf.Ratings.from_arrays(users, items, np.ones_like(values))
    model = gpucf.Auto(given={"epochs": 1, "factors": 8}, device="cpu", checkpoint=path)
    assert model.fit(clicks).trained_algorithm == "als"


def test_another_warm_start_trains_afresh(path, caplog):
    one, other = (train(1, epochs=2, seed=seed)[0] for seed in (1, 2))
    crash(1, crash_at=2, checkpoint=path, epochs=4, data={"warm_start": one})
    assert train(1, checkpoint=path, epochs=4, data={"warm_start": other})[1] == 4
    assert "the warm-start model has changed" in caplog.text


def test_a_job_that_is_refused_before_it_trains_keeps_the_checkpoint(path, tmp_path, capsys):
    crash(1, crash_at=2, checkpoint=path, epochs=4)
    output = tmp_path / "model.npz"
    train(1, epochs=1)[0].save(output, seen=False)
    flags = ["--test-size=0.1", "--max-regression=0", f"--output={output}", f"--checkpoint={path}"]
    assert main(["train", "--device=cpu", *flags]) == 1
    assert "no fair comparison" in capsys.readouterr().err
    assert train(1, checkpoint=path, epochs=4)[1] == 3


def test_a_file_that_is_no_checkpoint_is_left_alone(path):
    train(1, epochs=1)[0].save(path)
    before = path.read_bytes()
    with pytest.raises(ModelFileError, match="is a model, not a checkpoint"):
        train(1, checkpoint=path)
    assert path.read_bytes() == before
    with pytest.raises(OutputError, match="folder does not exist"):
        train(1, checkpoint=path.with_name("missing") / "job")


@pytest.mark.parametrize(
    ("moment", "stop"), [(2, signal.SIGTERM), (4, signal.SIGTERM), (2, signal.SIGUSR1)]
)
def test_a_signal_saves_at_once_and_the_handler_is_given_back(path, moment, stop):
    def preempt(epoch):
        assert not path.exists()
        if epoch.number == moment:
            signal.raise_signal(stop)

    handler = signal.getsignal(stop)
    with pytest.raises(PreemptedError, match=f"{stop.name} after train epoch {moment}"):
        small(epochs=4, checkpoint=path).fit(TRAIN, on_epoch=preempt)
    assert signal.getsignal(stop) is handler
    resumed, ran = train(1, epochs=4, checkpoint=path)
    assert ran == 4 - moment
    assert_same_model(resumed, train(1, epochs=4)[0])


def test_sigterm_is_not_taken_for_divergence(path):
    with pytest.raises(PreemptedError, match=r"SIGTERM after train epoch 1\."):
        small(checkpoint=path).fit(TRAIN, on_epoch=lambda _: signal.raise_signal(signal.SIGTERM))
    assert_same_model(train(1, checkpoint=path)[0], train(1)[0])


def test_a_run_that_diverged_is_passed_over_again(path, monkeypatch, caplog):
    run_epoch = Driver._run_epoch

    def diverge(driver, name, phase, number, limit):
        if name == "train" and number == 2:
            raise diverged(number)
        return run_epoch(driver, name, phase, number, limit)

    monkeypatch.setattr(Driver, "_run_epoch", diverge)
    with caplog.at_level("INFO", "gpucf"):
        unbroken, epochs = train(1)
    assert "diverged" in caplog.text
    crash(1, crash_at=epochs, checkpoint=path)
    resumed, ran = train(1, checkpoint=path)
    assert ran == 1 and without_times(resumed.history) == without_times(unbroken.history)
    assert_same_model(resumed, unbroken)


@each_algorithm
def test_finished_work_is_kept_until_the_model_is_saved(path, algorithm, tmp_path):
    model = small(algorithm, checkpoint=path).fit(TRAIN)
    with pytest.raises(OutputError):
        model.save(tmp_path / "absent" / "model.npz")
    again, ran = train(1, algorithm, checkpoint=path)
    assert ran == 0
    assert_same_model(again, model)
    again.save(tmp_path / "model.npz")
    assert [file.name for file in tmp_path.iterdir()] == ["model.npz"]


def test_a_finished_job_that_was_never_saved_does_not_block_the_next(path, tmp_path):
    first = train(1, checkpoint=path, epochs=2)[0]
    crash(1, crash_at=3, checkpoint=path, epochs=4, ratings=HELD_OUT)
    first.save(tmp_path / "model.npz")
    assert train(1, checkpoint=path, epochs=4, ratings=HELD_OUT)[1] == 2


@pytest.mark.parametrize("size", [1, 2])
def test_a_full_disk_at_the_last_checkpoint_does_not_cost_the_model(path, size, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    models = run_ranks(size, lambda comm: small(epochs=2, comm=comm, checkpoint=path).fit(TRAIN))
    assert_same_model(models[0], train(size, epochs=2)[0])


def test_a_checkpoint_with_no_output_is_refused_before_the_work(command, path):
    status, _, errors = command("train", "absent.csv", "--checkpoint", path)
    assert (status, "Give --output" in errors) == (2, True)
