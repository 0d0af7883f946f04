from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest

from ldps_engine import Engine, InputError, ModelError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Guidance, Output
from ldps_engine.pack import pack
from support.onnx_graphs import (
    make_decoder,
    make_denoiser,
    make_surrogate,
    parse_graph,
    save_graphs,
)

pack_untrained = partial(pack, check=False)


def test_default_options_match_the_papers_benchmark(tmp_path):
    model = pack_untrained(*save_graphs(tmp_path))
    manifest, alpha_bar = model.manifest, model.arrays["alpha_bar"]
    assert (manifest.grid, manifest.latent) == (Grid(10, 6, 1 / 10, 1 / 6), (4, 3, 5))
    assert (manifest.outputs, manifest.guidance) == ((Output("head"),), Guidance(0.5, 0.04, 38))
    np.testing.assert_allclose(alpha_bar[[0, 999]], [0.9999, 4.0358e-5], rtol=1e-4)


def test_weights_are_inlined_and_check_values_are_the_graphs_results(tmp_path):
    model = pack_untrained(*save_graphs(tmp_path, surrogate=make_surrogate(2)))
    (weight,) = onnx.load_from_string(model.graphs["surrogate"]).graph.initializer
    assert weight.raw_data == np.float32([1, 2]).tobytes()
    z, t, log_k = (model.arrays[f"check_{name}"] for name in ("z", "t", "log_k"))
    np.testing.assert_allclose(model.arrays["check_epsilon"].T, z.T * t / 1000, rtol=1e-5)
    np.testing.assert_array_equal(log_k[:, 0, 1::2, ::2], z[:, 2])
    np.testing.assert_allclose(model.arrays["check_state"][:, 1:], 2 * np.tanh(log_k), rtol=1e-5)
    assert [output.name for output in model.manifest.outputs] == ["0", "1"]


@pytest.mark.parametrize(
    ("output_units", "expected"),
    [(None, ["m", "1"]), ("ft", ["ft", "ft"]), (["m", "mg/L"], ["m", "mg/L"])],
)
def test_outputs_have_units_and_a_head_defaults_to_the_grids(tmp_path, output_units, expected):
    paths = save_graphs(tmp_path, surrogate=make_surrogate(2))
    manifest = pack_untrained(
        *paths, units="m", outputs=["head", "tracer"], output_units=output_units, k_units="m/d"
    ).manifest
    assert [output.units for output in manifest.outputs] == expected
    assert manifest.unknown.units == manifest.simulator_k_units == "m/d"


def test_without_a_decoder_the_latent_is_the_field():
    surrogate = parse_graph("(float[B,4,3,5] y) => (float[B,4,3,5] u)", "u = Tanh(y)")
    model = pack_untrained(make_denoiser().SerializeToString(), None, surrogate.SerializeToString())
    assert (model.manifest.grid.shape, model.manifest.outputs) == ((4, 3, 5), (Output("head", 4),))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (18, "u = ConvTranspose<group=2>(y, w, b)"),
        (13, "u = BatchNormalization<momentum=0.9>(y, b, b, b, b)"),
    ],
)
def test_layers_that_onnx_evaluates_wrongly_get_correct_check_values(opset, body):
    w, b = np.arange(8, dtype=np.float32).reshape(4, 2, 1, 1), np.float32([1, 2, 3, 4])
    layer = parse_graph("(float[B,4,3,5] y) => (float[B,4,3,5] u)", body, w=w, b=b)
    layer.opset_import[0].version = opset
    model = pack_untrained(make_denoiser().SerializeToString(), None, layer.SerializeToString())
    session = onnxruntime.InferenceSession(layer.SerializeToString())
    (expected,) = session.run(None, {"y": model.arrays["check_z"]})
    np.testing.assert_allclose(model.arrays["check_state"], expected, atol=1e-5)
    Engine(model, backend="cpu", threads=1)


POOLING_SURROGATE = parse_graph(
    "(float[1,1,6,10] y) => (float[1,1,1,1] u)", "u = GlobalAveragePool(y)"
)


@pytest.mark.parametrize(
    ("replacements", "cause"),
    [
        ({"surrogate": make_surrogate(activation="Hardmax")}, "surrogate: .*squash"),
        ({"surrogate": make_surrogate(activation="Log")}, "surrogate returns NaN"),
        ({"surrogate": POOLING_SURROGATE}, "surrogate must keep the grid"),
        ({"decoder": make_decoder(8)}, r"decoder.*\(1, 4, 3, 5\)"),
        ({"denoiser": make_decoder()}, "denoiser"),
    ],
)
def test_invalid_graphs_are_rejected(tmp_path, replacements, cause):
    with pytest.raises(ModelError, match=cause):
        pack(*save_graphs(tmp_path, **replacements))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("decoder.onnx", None, "cannot read the decoder .*No such file"),
        ("decoder.onnx", b"PK\x03\x04 a checkpoint", "not an ONNX file"),
        ("decoder.onnx", b"", "decoder"),
        ("surrogate.onnx.data", None, "weights of the surrogate"),
        ("surrogate.onnx.data", b"\0", "weights of the surrogate"),
    ],
)
def test_missing_or_damaged_files_are_named(tmp_path, name, content, cause):
    paths = save_graphs(tmp_path)
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        pack(*paths)


def test_weights_outside_the_graphs_directory_are_not_read(tmp_path):
    *other_paths, original = save_graphs(tmp_path)
    model = onnx.load(original, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../surrogate.onnx.data"
    moved = tmp_path / "inner" / "surrogate.onnx"
    moved.parent.mkdir()
    moved.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="weights of the surrogate"):
        pack(*other_paths, moved)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": (0, 1)}, "must be positive"),
        ({"rotation": np.nan}, "must be finite"),
        ({"outputs": ["a", "b"]}, "outputs has 2 names; expected a divisor"),
        ({"output_units": ["m", "m"]}, "output_units has 2 entries"),
        ({"alpha_bar": np.linspace(1e-4, 0.02, 50)}, "alpha_bar must fall"),
        ({"guidance": Guidance(-1)}, "zeta_max"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, cause):
    with pytest.raises((InputError, ModelError), match=cause):
        pack(*save_graphs(tmp_path), **options)
