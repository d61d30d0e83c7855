"""The Ray Data stage: on a local cluster with an actor killed, and batch by batch without one."""

import contextlib
import dataclasses
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from support import binding, commands, ray_cluster
from support.binding import fovea

if os.environ.get("FOVEA_TEST_OFFLINE") == "1":
    pytest.importorskip("pyarrow")
import pyarrow as pa
import pyarrow.parquet as pq

BLOCKS, BLOCK, BATCH = 6, 8, 4
READ_WITH_PYARROW_ALONE = """if True:
    import sys
    sys.modules.update(ray=None, fovea=None)
    import pyarrow.parquet
    table = pyarrow.parquet.read_table(sys.argv[1])
    table.validate(full=True)
    print(table.num_rows, table.schema.field("embedding").type, sep="\\n")
"""


@pytest.fixture
def encoder(tiny_gguf, monkeypatch):
    binding.without_settings(monkeypatch)
    return fovea.Encoder(tiny_gguf, device="cpu", min_tokens=1)


@pytest.fixture
def stage(encoder):
    import fovea.ray

    return lambda model=encoder.model.path, **options: fovea.ray.EncodeBatch(model, min_tokens=1, **options)


def pictures_in(folder, count):
    return [
        commands.picture(folder / f"{n}.png", 32 + 32 * (n % 5), 32 + 32 * (n % 3), n) for n in range(count)
    ]


def assert_row(row, expected):
    if isinstance(expected, fovea.FoveaError):
        assert (row["embedding"], row["grid"]) == (None, None)
        assert row["error"] == f"{type(expected).__name__}: {expected}"
    else:
        assert (row["error"], row["grid"]) == (None, dataclasses.asdict(expected.grid))
        np.testing.assert_array_equal(np.float32(row["embedding"]), expected.rows, strict=True)


def written(folder):
    rows = []
    for file in folder.glob("*.parquet"):
        with contextlib.suppress(pa.ArrowInvalid):  # still being written
            rows += pq.ParquetFile(file).read().to_pylist()
    return rows


def opened_once_read(pipe):
    with contextlib.suppress(OSError):
        return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")


def test_an_actor_is_killed_midway_and_every_row_comes_once(encoder, tiny_gguf, tmp_path):
    """One picture is at first a pipe, which holds its actor in the second batch of a block."""
    paths, output = pictures_in(tmp_path / "größe 写真", BLOCKS * BLOCK), tmp_path / "out"
    paths[3].write_bytes(b"no picture")
    for path in [paths[20], *paths[:BLOCK][4:], *paths[-BLOCK:]]:  # one, a whole batch and a whole block
        path.unlink()
    held = 3 * BLOCK + BATCH + 1
    pipe = paths[held]
    real = pipe.rename(tmp_path / "real.png")
    os.mkfifo(pipe)
    job = {
        "records": [{"id": n, "path": path} for n, path in enumerate(paths)],
        "blocks": BLOCKS,
        "options": {"actors": 2, "batch_size": BATCH, "min_tokens": 1},
    }
    with ray_cluster.running(tmp_path, cpus=3, gpus=0, model=tiny_gguf, output=output, **job) as cluster:
        with cluster.wait_for(lambda: opened_once_read(pipe)):
            actor = cluster.wait_for(lambda: cluster.reader_of(pipe))
            before = {row["id"] for row in cluster.wait_for(lambda: written(output))}
            assert held not in before
            assert "EncodeBatch" in Path(f"/proc/{actor}/cmdline").read_text()
            os.kill(actor, signal.SIGKILL)
            real.replace(pipe)
            cluster.wait_for(lambda: actor not in cluster.processes())
        assert cluster.finish() == 0, cluster.log.read_text()

    rows = sorted(pq.read_table(output).to_pylist(), key=lambda row: row["id"])
    assert [(row["id"], row["path"]) for row in rows] == list(enumerate(map(str, paths)))
    for row, expected in zip(rows, encoder.encode_many(paths), strict=True):
        assert_row(row, expected)
    assert sum(row["error"] is not None for row in rows) == 14
    assert rows[held]["error"] is None
    assert len({len(row["embedding"] or []) for row in rows}) > 5
    assert binding.printed(READ_WITH_PYARROW_ALONE, output) == [
        str(len(paths)),
        "large_list<element: fixed_size_list<element: float>[96]>",
    ]


@pytest.mark.large
def test_a_missing_model_fails_the_job(tmp_path):
    job = {"records": [{"path": "a.png"}], "blocks": 1, "options": {}, "output": tmp_path / "out"}
    with ray_cluster.running(tmp_path, cpus=2, gpus=0, model="none.gguf", **job) as cluster:
        assert cluster.finish() == 1
    assert "none.gguf: No such file" in cluster.log.read_text()


# ---- One batch ----


def test_columns_of_paths_bytes_and_datasets_files(stage, encoder, tmp_path):
    [path] = pictures_in(tmp_path, 1)
    text, content = str(path), path.read_bytes()
    for column, kept in [
        (pa.array([text, None]), True),
        (pa.array([text, None], pa.large_string()).dictionary_encode(), True),
        (pa.array([content, None]), False),
        (pa.array([{"bytes": content, "path": "elsewhere.png"}, None]), False),
        (pa.array([{"bytes": None, "path": text}, None]), False),
    ]:
        good, bad = stage(column="x")(pa.table({"x": column, "label": [5, 6]})).to_pylist()
        assert_row(good, encoder.encode(path))
        assert_row(bad, encoder.encode_many([None])[0])
        assert ("x" in good, good["label"], good["device"]) == (kept, 5, encoder.device.name)
    (empty,) = stage(column="x")(pa.table({"x": [{"bytes": b"", "path": text}]})).to_pylist()
    assert_row(empty, encoder.encode_many([b""])[0])
    assert stage(column="x", keep_pictures=True)(pa.table({"x": [content]}))["x"].to_pylist() == [content]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
def test_columns_of_tensors(stage, encoder):
    from ray.data.extensions import ArrowTensorArray

    batch = np.random.default_rng(0).integers(0, 256, (2, 64, 32, 3), np.uint8)
    ragged = [batch[0], batch[1, :32]]
    for arrays, column in [
        (batch, ArrowTensorArray.from_numpy(batch)),
        (ragged, ArrowTensorArray.from_numpy(ragged)),
        (batch, pa.FixedShapeTensorArray.from_numpy_ndarray(batch)),
    ]:
        for row, array in zip(stage(column="x")(pa.table({"x": column})).to_pylist(), arrays, strict=True):
            assert_row(row, encoder.encode(array))


def test_the_schema_does_not_depend_on_the_pictures(stage, tmp_path):
    batches = [[str(*pictures_in(tmp_path, 1))], ["none.png"], []]
    assert len({stage()(pa.table({"path": pa.array(paths, pa.string())})).schema for paths in batches}) == 1


def test_wrong_columns_fail_the_job(stage):
    with pytest.raises(fovea.ArgumentError, match=r"no column 'path'.*file"):
        stage()(pa.table({"file": ["a.png"]}))
    with pytest.raises(fovea.ArgumentError, match="not int64"):
        stage()(pa.table({"path": [1]}))
    batch = pa.table({"path": ["a.png"], "device": ["a camera"]})
    with pytest.raises(fovea.ArgumentError, match=r"device.*prefix"):
        stage()(batch)
    assert stage(prefix="f_")(batch).column_names[1:] == [
        "device",
        "f_embedding",
        "f_grid",
        "f_device",
        "f_error",
    ]


def test_a_model_that_encodes_nothing_fails_the_job(stage, tiny_gguf, tmp_path):
    broken = commands.model_with_values(tiny_gguf, "mm.2.weight", 3e38, 256, tmp_path / "m.gguf")
    with pytest.raises(fovea.ComputeError):
        stage(broken)(pa.table({"path": [str(*pictures_in(tmp_path, 1))]}))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "CUDA0"}, "Ray chooses"),
        ({"gpus": 2}, "from 0 to 1"),
        ({"cards": ["Vulkan0"]}, "needs gpus"),
        ({"cards": "Vulkan0", "gpus": 1}, "a list"),
        ({"fit": "snug"}, "letterbox"),
    ],
)
def test_wrong_options_are_refused_before_the_job_starts(stage, options, words):
    with pytest.raises(fovea.ArgumentError, match=words):
        fovea.ray.encode(None, "model", **options)
