"""What the command line does, done from Python."""

import inspect

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

import gpucf
from gpucf.errors import GpucfError, OptionError, RegressionError
from gpucf.options.declare import declared
from tests.planted import planted, planted_triples, write_csv
from tests.ranks.models import assert_same_model, small
from tests.ranks.threads import run_ranks
from tests.trained_models import trained


def test_public_functions_spell_out_their_keywords():
    public = [getattr(gpucf, name) for name in gpucf.__all__]
    methods = (
        inspect.getmembers(kind) for kind in (gpucf.FPSGD, gpucf.CoClustering, gpucf.Ratings)
    )
    public += [member for members in methods for name, member in members if name[0] != "_"]
    public = [one for one in public if one is not gpucf.FPSGD.set_params]  # scikit-learn's form
    for function in filter(inspect.isroutine, public):
        kinds = {one.kind for one in inspect.signature(function).parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in kinds, function
    keywords = inspect.signature(gpucf.read_ratings).parameters
    assert all(keywords[one.name].default == one.default for one in declared(gpucf.ReadOptions))


def test_fit_takes_files_and_frames(tmp_path):
    users, items, values = planted_triples()
    path = write_csv(tmp_path / "ratings.csv", users, items, values, header="a,b,c")
    frame, options = (
        pd.DataFrame({"a": users, "b": items, "c": values}),
        gpucf.ReadOptions(columns="a,b,c"),
    )
    expected = small(epochs=2).fit(planted())
    for ratings in (path, [str(path)], frame, pa.Table.from_pandas(frame)):
        assert_same_model(small(epochs=2).fit(ratings, read_options=options), expected)
    expected.save(tmp_path / "old.npz")
    warm = (small().fit(planted(), warm_start=old) for old in (expected, tmp_path / "old.npz"))
    assert_same_model(*warm)


def test_ranks_train_on_files_and_publish_by_their_own_test_ratings(tmp_path):
    ratings, path = write_csv(tmp_path / "ratings.csv", *planted_triples()), tmp_path / "model.npz"

    def nightly(comm, epochs):
        model = small(epochs=epochs, comm=comm)
        model.check_output(path, for_publish=True)
        gpucf.publish(model.fit(ratings, test_size=0.1), path, max_regression=0.01)
        return model

    first, second = run_ranks(2, lambda comm: nightly(comm, 20))
    assert first.predict(299, 1) == gpucf.load(path).predict(299, 1)
    assert second.summary["test_rmse"] == first.summary["test_rmse"]
    with pytest.raises(GpucfError, match="only rank 0"):
        second.predict(0, 1)
    with pytest.raises(RegressionError, match="worse"):
        run_ranks(2, lambda comm: nightly(comm, 1))
    with pytest.raises(OptionError, match="Give held_out"):
        gpucf.publish(gpucf.load(path), path, max_regression=0.01)


def test_streams_hold_the_lists_with_their_titles(monkeypatch, tmp_path):
    monkeypatch.setattr("gpucf.trained.seen.BATCH_ENTRIES", 2000)
    model, titles = trained(), tmp_path / "titles.feather"
    feather.write_feather(
        pa.table({"item": range(60), "title": [f"#{n}" for n in range(60)]}), titles
    )
    batches = list(model.stream_recommendations(n=3, titles=model.read_titles(titles)))
    whole, (items, scores) = pa.Table.from_batches(batches), model.recommend(n=3)
    assert len(batches) > 1
    np.testing.assert_equal(
        [whole["item"].to_numpy(), whole["score"].to_numpy()], [items.ravel(), scores.ravel()]
    )
    assert whole["title"].to_pylist() == [f"#{n}" if n < 60 else None for n in items.ravel()]
    (similar,) = model.stream_similar("user", 7, deny=model.read_ids(titles, "item"))
    assert similar["similar"].to_pylist() == model.similar_users(7, deny=range(60))[0].tolist()
