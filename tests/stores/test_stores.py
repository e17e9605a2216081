import gzip
import io
import signal
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpucf
from gpucf.errors import DataError, OutputError, PreemptedError, StaleModelError, StoreError
from gpucf.io import scanning
from gpucf.io.formats import blocks
from gpucf.io.locations import located
from gpucf.io.outputs import replacing
from gpucf.io.stores import leases, upload
from gpucf.options.reading import ReadOptions
from tests.conftest import KEY, SECRET
from tests.data.helpers import triples
from tests.trained_models import trained

ROWS = [
    (user, item, (user + item) % 5 + 1) for user in range(30) for item in range(user % 3, 20, 2)
]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
TEXT = FRAME.to_csv(index=False)


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("ratings.csv", text)
    return content.getvalue()


def test_every_form_is_read(bucket):
    book = io.BytesIO()
    FRAME.to_excel(book, index=False, sheet_name="May")
    lines = FRAME.to_json(orient="records", lines=True)
    for content in TEXT, gzip.compress(TEXT.encode()), FRAME.to_parquet(), zipped(TEXT), lines:
        assert triples(gpucf.read_ratings(bucket.put("all ratings", content))) == ROWS
    assert triples(gpucf.read_ratings(bucket.put("a.xlsx", book.getvalue()) + "/May")) == ROWS


def test_folders_and_patterns(bucket):
    for at, part in enumerate((FRAME[:100], FRAME[100:])):
        bucket.put(f"ratings/day={at}/part-{at}.parquet", part.to_parquet(index=False))
    bucket.put("ratings/_SUCCESS", "")
    for hidden in ".staging", "_temporary":
        bucket.put(f"ratings/{hidden}/part-0.parquet", FRAME.assign(user=99).to_parquet())
    bucket.put("ratings-old/part-0.csv", "user,item,rating\n99,99,1\n")
    for name in "ratings", "ratings/", "ratings/**/*.parquet", "ratings/day=?", "r*s/*/part-[01]*":
        assert triples(gpucf.read_ratings(bucket / name)) == ROWS
    assert triples(gpucf.read_ratings(Path(bucket / "ratings"))) == ROWS
    with pytest.raises(DataError, match="does not exist"):
        gpucf.read_ratings(bucket / "rating")
    with pytest.raises(DataError, match="No file matches"):
        gpucf.read_ratings(bucket / "ratings/*.csv")


def test_a_night_in_a_store(bucket, command):
    ratings, model = bucket.put("in/ratings.csv", TEXT), bucket / "out/model.npz"
    night = "train", ratings, "--output", model, "--epochs", 2, "--test-size", 0.2
    assert command(*night)[0] == 0
    again = "--warm-start", model, "--max-regression", 9, "--checkpoint", bucket / "job"
    assert command(*night, *again)[0] == 0
    today = bucket.put("today.csv", "user,item,rating\n77,1,5\n")
    assert command("update", model, today, "--output", model)[0] == 0
    for name in "lists.csv", "lists.parquet":
        assert command("recommend", model, "--user", 77, "--output", bucket / name)[0] == 0
    assert command("export", model, "--output", bucket / "vectors")[0] == 0
    assert bucket.get("lists.csv").decode() == command("recommend", model, "--user", 77)[1]
    assert len(pd.read_parquet(io.BytesIO(bucket.get("lists.parquet")))) == 10
    assert bucket.keys() == [
        *("in/ratings.csv", "lists.csv", "lists.parquet", "out/model.npz", "today.csv"),
        *("vectors/items.parquet", "vectors/users.parquet"),
    ]
    assert SECRET.encode() not in bucket.get("out/model.npz")
    assert "is also an input" in command("train", ratings, "--output", ratings)[2]
    assert "lies in a folder" in command("train", bucket / "in", "--output", bucket / "in/m")[2]


def test_a_checkpoint_continues(s3):
    ratings, options = gpucf.Ratings.from_frame(FRAME), {"epochs": 4, "factors": 4}
    model = gpucf.FPSGD(checkpoint=s3 / "job", **options)
    with pytest.raises(PreemptedError):
        model.fit(ratings, on_epoch=lambda epoch: signal.raise_signal(signal.SIGTERM))
    assert s3.keys() == ["job"]
    epochs, unbroken = [], gpucf.FPSGD(**options).fit(ratings)
    model.fit(ratings, on_epoch=epochs.append).save(s3 / "model.npz")
    assert len(epochs) < len(unbroken.history) and s3.keys() == ["model.npz"]
    assert gpucf.load(s3 / "model.npz").predict([1], [1]) == unbroken.predict([1], [1])


@pytest.mark.parametrize("form", ["csv", "quoted", "parquet", "shards"])
def test_a_rank_fetches_little_more_than_its_share(s3, traffic, monkeypatch, form):
    monkeypatch.setattr(blocks, "BLOCK", 1 << 15)
    monkeypatch.setattr(blocks, "LONGEST_LINE", 1 << 15)
    numbers = np.random.default_rng(0).integers(0, 10**9, (300_000, 2))
    frame = pd.DataFrame(numbers, columns=["user", "item"])
    if form == "parquet":
        parts = [frame.to_parquet(row_group_size=25_000)]
    else:
        frames = [frame[at::8] for at in range(8)] if form == "shards" else [frame]
        parts = [one.to_csv(index=False, quoting=int(form == "quoted")) for one in frames]
    for at, part in enumerate(parts):
        s3.put(f"ratings/part-{at}", part)
    rows = 0
    for rank in range(4):
        traffic.sent = 0
        rows += scanning.read_share(s3 / "ratings", ReadOptions(), 2, rank, 4)[1].rows
        assert 0 < traffic.sent < 0.5 * sum(map(len, parts))
    assert rows == len(frame)


def test_an_object_that_is_replaced_while_read_is_refused(s3, monkeypatch):
    path, read = s3.put("ratings.csv", TEXT), scanning._read

    def read_and_replace(*arguments):
        found = read(*arguments)
        s3.put("ratings.csv", TEXT.replace("1", "2"))
        return found

    monkeypatch.setattr(scanning, "_read", read_and_replace)
    with pytest.raises(DataError, match="changed while it was read"):
        gpucf.read_ratings(path)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_a_writer_that_fails_leaves_the_old_object(bucket, fault):
    path = bucket.put("model", "old")
    with pytest.raises(fault), replacing(path) as file:
        file.write(bytes(3 << 20))
        raise fault
    del file
    assert bucket.get("model") == b"old" and bucket.keys() == ["model"]


@pytest.mark.parametrize("step", ["partNumber=1", "partNumber=2", "partNumber=3", "complete"])
def test_a_failed_upload_leaves_the_old_object(s3, traffic, monkeypatch, step):
    monkeypatch.setattr(upload, "UNSENT", 12 << 20)
    path, content = s3.put("model", "old"), bytes(25 << 20)
    traffic.refuses.append(
        lambda method, name, query: (
            name.endswith("/model")
            and (step in query or (step == "complete" and method == "POST" and "uploadId" in query))
        )
    )
    with pytest.raises(OutputError, match="Cannot write s3://"), replacing(path) as file:
        file.write(content)
    assert s3.get("model") == b"old"
    traffic.refuses.clear()
    with replacing(path) as file:
        file.write(content)
    assert s3.get("model") == content


@pytest.mark.parametrize("refused", ["PUT", "DELETE"])
def test_an_output_that_cannot_be_written_fails_before_the_work(s3, traffic, command, refused):
    ratings = s3.put("ratings.csv", TEXT)
    traffic.refuses.append(lambda method, *_: method == refused)
    status, _, message = command("train", ratings, "--output", s3 / "model.npz")
    assert status == 1 and "Cannot " in message and "Read " not in message
    assert KEY not in message


def test_a_store_that_refuses_is_not_called_damaged_or_empty(s3, traffic):
    trained().save(s3 / "model.npz")
    for refused in "GET", "HEAD":
        traffic.refuses[:] = [lambda method, *_, refused=refused: method == refused]
        for read in gpucf.load, gpucf.read_ratings:
            with pytest.raises(StoreError, match="Cannot read s3://"):
                read(s3 / "model.npz")


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@shop/a",
        "s3://key:hunter2/+x@shop/a",
        "s3://shop/a?secret_key=hunter2",
        "gs://shop/a?X-Goog-Signature=hunter2",
        "https://ann:hunter2@127.0.0.1:1/a",
    ],
)
def test_a_credential_in_a_url_is_never_shown(command, saved, write, url):
    ratings = write(TEXT)
    for words in [
        ("train", url),
        ("train", ratings, "--output", url),
        ("train", ratings, "--output", saved, "--checkpoint", url),
        ("train", ratings, "--config", url),
        ("train", ratings, "--item-features", url),
        ("recommend", url),
        ("recommend", saved, "--titles", url),
        ("recommend", saved, url),
        ("convert", url),
        ("export", saved, "--output", url),
    ]:
        status, output, message = command(*words)
        assert status and "hunter2" not in output + message, words


def test_updates_at_once_are_all_kept(s3):
    trained().save(path := s3 / "model.npz")
    users, item = range(9000, 9004), trained().trained.items.raw[0]

    def update(user):
        gpucf.update_file(path, gpucf.Ratings.from_arrays([user], [item], [4]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update, users))
    assert (gpucf.load(path).trained.users.lookup(list(users)) >= 0).all()
    assert s3.keys() == ["model.npz"]


def test_an_update_cannot_undo_a_newer_model(s3):
    trained().save(path := s3 / "model.npz")
    item = trained().trained.items.raw[0]
    old = gpucf.load(path).update(gpucf.Ratings.from_arrays([9000], [item], [4]))
    gpucf.update_file(path, gpucf.Ratings.from_arrays([9001], [item], [4]))
    newer = s3.get("model.npz")
    with pytest.raises(StaleModelError):
        old.save(path)
    assert s3.get("model.npz") == newer


def test_a_live_writer_keeps_its_turn_and_a_dead_one_loses_it(s3, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    monkeypatch.setattr(leases, "PATIENCE_SECONDS", 4)

    def write():
        with replacing(s3 / "model") as file:
            file.write(b"new")

    with leases.leasing(located(s3 / "model")), ThreadPoolExecutor(1) as pool:
        assert "Another program" in str(pool.submit(write).exception())
    leases.Lease(located(s3 / "model")).put()
    monkeypatch.setattr(leases, "PATIENCE_SECONDS", 60)
    write()
    assert s3.keys() == ["model"]


def test_a_writer_whose_lease_has_lapsed_writes_nothing(s3, traffic, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    path = s3.put("model", "old")
    with pytest.raises(OutputError, match="out of reach"), replacing(path) as file:
        file.write(b"new")
        traffic.refuses.append(lambda method, name, query: leases.FOLDER in name)
        time.sleep(0.7)
        traffic.refuses.clear()
    assert s3.get("model") == b"old"


def test_an_outage_of_the_checkpoints_store_loses_no_model(s3, traffic, tmp_path):
    model = gpucf.FPSGD(checkpoint=s3 / "job", epochs=2, factors=4)
    model.fit(FRAME, on_epoch=lambda epoch: traffic.refuses.append(lambda *_: True))
    model.save(tmp_path / "model.npz")
    traffic.refuses.clear()
    model.fit(FRAME)
    traffic.refuses.append(lambda *_: True)
    model.save(tmp_path / "model.npz")
    assert gpucf.load(tmp_path / "model.npz").predict([1], [1]) == model.predict([1], [1])
