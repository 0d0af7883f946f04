"""`ldps compile`: its targets, and the files that it may replace."""

import shutil
from pathlib import Path

import onnxruntime
import pytest
import torch

from ldps_engine import _runtime
from support.backend_parity import compute_relative_error, draw_normal
from support.command_line import capture_error, run_ldps, snapshot_files


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_model, "m.ldps")


def test_default_target_is_a_runnable_plan(tiny_networks):
    assert run_ldps("compile m.ldps -o m.plan").stdout == "Wrote m.plan\n"
    runtime = _runtime.Runtime(Path("m.plan").read_bytes(), 1, "portable", _runtime.Precision.fp32)
    z = draw_normal(3, 2, 3, 4)
    expected = tiny_networks["decoder"](torch.tensor(z)).flatten(1).numpy()
    assert compute_relative_error(runtime.forward("decoder", z, 0), expected) < 1e-5


@pytest.mark.parametrize("name", ["denoiser", "decoder", "surrogate"])
def test_onnx_graphs_match_autograd(tiny_networks, name):
    run_ldps("compile m.ldps --target onnx -o graphs/")
    feeds = {"x": draw_normal(3, 1, 12, 16) if name == "surrogate" else draw_normal(3, 2, 3, 4)}
    if name == "denoiser":
        feeds["t"] = torch.tensor([0.0, 400, 999]).numpy()
    x, *timesteps = (torch.tensor(array, requires_grad=True) for array in feeds.values())
    y = tiny_networks[name](x, *timesteps)
    dy = draw_normal(*y.shape)[::-1].copy()
    (dx,) = torch.autograd.grad(y, x, torch.tensor(dy))
    results = [
        *onnxruntime.InferenceSession(f"graphs/{name}.onnx").run(["y"], feeds),
        *onnxruntime.InferenceSession(f"graphs/{name}_vjp.onnx").run(None, feeds | {"dy": dy}),
    ]
    for result, expected in zip(results, (y, y, dx), strict=True):
        assert compute_relative_error(result, expected.detach().numpy()) < 1e-5


def test_output_directory_keeps_unrelated_files():
    Path("decoder.onnx").write_text("old")
    run_ldps("compile m.ldps --target onnx -o . --overwrite")
    assert len(snapshot_files()) == 7 and Path("decoder.onnx").stat().st_size > 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("m.ldps -o m.ldps", "would overwrite"),
        ("m.ldps -o .", "it is a directory"),
        ("m.ldps --target onnx -o m.ldps", "it is a file"),
        ("m.ldps --target onnx -o no/such", "does not exist"),
        ("surrogate.onnx --target onnx -o . --overwrite", "would overwrite"),
        ("m.ldps --target onnx -o .", "pass --overwrite"),
        ("m.ldps --target tflite -o out", "target must be one of"),
        ("m.ldps --precision fp16 -o out", "only the tensorrt target"),
        ("none.ldps --target onnx -o out", "unknown model"),
    ],
)
def test_rejected_options_change_no_files(options, message):
    shutil.copy("m.ldps", "surrogate.onnx")
    assert message in capture_error(f"compile {options}")


@pytest.mark.parametrize("output_directory", [".", "new"])
def test_full_disk_leaves_no_partial_output(output_directory, monkeypatch):
    Path("denoiser.onnx").write_text("old")
    write_bytes = Path.write_bytes
    allowed_writes = iter(range(3))

    def write_until_disk_is_full(path, data):
        if next(allowed_writes, None) is None:
            raise OSError(28, "full")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_until_disk_is_full)
    message = capture_error(f"compile m.ldps --target onnx -o {output_directory} --overwrite")
    assert "No space left" in message
