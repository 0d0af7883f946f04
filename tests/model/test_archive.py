import hashlib
import io
import zipfile

import numpy as np
import pytest

from ldps_engine import InputError, Model, ModelError
from ldps_engine.model import archive
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output
from support.model_factories import SQUARE_GRID, make_model

CHECK_ARRAYS = {
    "check_z": np.zeros((1, 2, 3, 4)),
    "check_t": np.array([9.0]),
    "check_epsilon": np.zeros((1, 2, 3, 4)),
    "check_log_k": np.zeros((1, 1, 12, 16)),
    "check_state": np.zeros((1, 1, 12, 16)),
}
FIT_ARRAYS = {
    "latent_mean": np.zeros(24),
    "latent_basis": np.eye(24)[:, :3].T,
    "latent_variance": np.ones(3),
    "latent_tail": np.float32(0.1),
}


@pytest.fixture
def model_file(tmp_path):
    make_model(arrays={"mask": np.ones(SQUARE_GRID.shape, bool)}).save(tmp_path / "m.ldps")
    return tmp_path / "m.ldps"


def rewrite_archive(model_file, changes, *, update_checksums=True):
    """Apply `changes` to the members of `model_file`. A value of None deletes the member."""
    with zipfile.ZipFile(model_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    members = {name: data for name, data in sorted(members.items()) if data is not None}
    if update_checksums:
        del members["SHA256SUMS"]
        checksum_lines = (
            f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in members.items()
        )
        members["SHA256SUMS"] = "".join(checksum_lines)
    with zipfile.ZipFile(model_file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_save_and_load_round_trip_to_identical_bytes(tmp_path):
    arrays = {**CHECK_ARRAYS, **FIT_ARRAYS, "future": np.arange(3)}
    model = make_model(arrays=arrays, validation={"b": np.float32(0.5), "a": 1.0})
    model.save(tmp_path / "a")
    loaded = Model.load(tmp_path / "a")
    assert (loaded.manifest, loaded.graphs) == (model.manifest, model.graphs)
    np.testing.assert_equal(loaded.arrays, model.arrays)
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with zipfile.ZipFile(tmp_path / "a") as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
        assert loaded.digest == hashlib.sha256(archive.read("SHA256SUMS")).hexdigest()


def test_every_truncation_is_rejected(model_file):
    data = model_file.read_bytes()
    for size in range(0, len(data), 7):
        model_file.write_bytes(data[:size])
        with pytest.raises(ModelError, match=r"m\.ldps: the file is truncated"):
            Model.load(model_file)


def test_a_flipped_bit_is_rejected_or_changes_nothing(model_file):
    data, digest = model_file.read_bytes(), Model.load(model_file).digest
    rejected_count = 0
    flips = np.random.default_rng(0).integers([len(data), 8], size=(600, 2))
    for offset, bit in flips:
        corrupted = bytearray(data)
        corrupted[offset] ^= 1 << bit
        model_file.write_bytes(corrupted)
        try:
            assert Model.load(model_file).digest == digest
        except ModelError:
            rejected_count += 1
    assert rejected_count > len(flips) / 2


@pytest.mark.parametrize(
    ("changes", "update_checksums", "cause"),
    [
        ({"mask.npy": None}, False, "do not match its SHA256SUMS"),
        ({"decoder.onnx": b"other"}, False, "do not match its SHA256SUMS"),
        ({"manifest.json": b'{"format": 3}', "SHA256SUMS": None}, False, "upgrade ldps-engine"),
        ({"manifest.json": None}, True, "no manifest.json"),
        ({"manifest.json": b"[1"}, True, "manifest is invalid"),
        ({"manifest.json": b'{"format": 1}'}, True, "missing required field"),
        ({"surrogate.onnx": None}, True, "no surrogate graph"),
        ({"decoder.onnx": None}, True, "without a decoder"),
        ({"alpha_bar.npy": None}, True, "no noise schedule"),
        ({"mask.npy": encode_npy(np.array([{}]))}, True, "mask.npy is damaged.*allow_pickle"),
        ({"mask.npy": encode_npy(np.ones(9))[:-8]}, True, "mask.npy is damaged"),
        ({f"{i}.txt": b"" for i in range(300)}, True, "the limit is 256"),
    ],
)
def test_invalid_members_are_rejected(model_file, changes, update_checksums, cause):
    rewrite_archive(model_file, changes, update_checksums=update_checksums)
    with pytest.raises(ModelError, match=cause):
        Model.load(model_file)


def test_a_file_over_the_compression_limit_is_neither_read_nor_written(model_file, monkeypatch):
    monkeypatch.setattr(archive, "BASE_UNPACKED_BYTES", 2**16)
    zeros = np.zeros(2**18)
    with pytest.raises(ModelError, match="unpacks to 2 MiB"):
        make_model(arrays={"zeros": zeros}).save(model_file)
    rewrite_archive(model_file, {"zeros.npy": encode_npy(zeros)})
    with pytest.raises(ModelError, match="unpacks to 2 MiB"):
        Model.load(model_file)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"arrays": {"alpha_bar": np.array([0.5, 0.9])}}, "must fall"),
        ({"arrays": {"alpha_bar": np.array([0.5, 0.0])}}, "must fall"),
        ({"arrays": {"mask": np.ones((1, 16, 12), bool)}}, r"mask has shape \(1, 16, 12\)"),
        ({"arrays": {"mask": np.ones(SQUARE_GRID.shape)}}, "type float64"),
        ({"arrays": {"mask": np.zeros(SQUARE_GRID.shape, bool)}}, "no active cell"),
        ({"arrays": {"surrogate_error": np.full(SQUARE_GRID.shape, np.nan)}}, "not finite"),
        ({"arrays": {**FIT_ARRAYS, "latent_tail": np.array(-1.0)}}, "negative"),
        ({"arrays": {"latent_mean": np.zeros(24)}}, "add latent_basis"),
        ({"arrays": {**CHECK_ARRAYS, "check_t": np.array([10.0])}}, "step indices"),
        ({"arrays": {"../up": np.zeros(1)}}, "plain name"),
        ({"outputs": (Output("a"), Output("a"))}, "distinct names"),
        ({"grid": Grid(4, 4, -1, 1)}, r"\$\.grid\.dx"),
        ({"grid": Grid(4, 4, 1, 1, rotation=float("nan"))}, r"\$\.grid\.rotation"),
        ({"grid": Grid(10**5, 10**5, 1, 1)}, "over the limit"),
    ],
)
def test_inconsistent_models_are_rejected(arguments, cause):
    with pytest.raises(ModelError, match=cause):
        make_model(**arguments)


def test_a_model_needs_no_decoder_if_its_latent_is_the_field(tmp_path):
    manifest = Manifest(name="direct", grid=SQUARE_GRID, latent=SQUARE_GRID.shape)
    graphs = {"denoiser": b"d", "surrogate": b"s"}
    Model(manifest, graphs, {"alpha_bar": np.array([0.5])}).save(tmp_path / "m")
    assert Model.load(tmp_path / "m").graphs == graphs


def test_shipped_models_load_by_name_and_an_unknown_name_lists_them(model_file, monkeypatch):
    monkeypatch.setattr(archive, "SHIPPED_DIRECTORY", model_file.parent)
    assert Model.load("m").manifest.name == "test"
    with pytest.raises(ModelError, match=r"unknown model 'darcy'.*shipped models are m$"):
        Model.load("darcy")


def test_save_replaces_another_kind_of_file_only_with_overwrite(tiny_model, tmp_path):
    model, path = Model.load(tiny_model), tmp_path / "wells.csv"
    path.write_text("x,y,value\n")
    with pytest.raises(InputError, match="not a model file"):
        model.save(path)
    assert path.read_text() == "x,y,value\n"
    model.save(path, overwrite=True)
    model.save(path)
    assert Model.load(path).digest == model.digest
