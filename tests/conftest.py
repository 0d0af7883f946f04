"""A small untrained model, as PyTorch modules and as a file."""

import pytest
import torch
from torch import nn

from ldps_engine import Model
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest
from ldps_export import export_onnx
from ldps_export.networks.diffusion import ALPHA_BAR

pytest_plugins = ["support.suite_speed", "support.training_fixtures"]


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="also run the tests marked exhaustive"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: too slow for every change")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exhaustive"):
        exhaustive_items = {item for item in items if item.get_closest_marker("exhaustive")}
        config.hook.pytest_deselected(items=list(exhaustive_items))
        items[:] = [item for item in items if item not in exhaustive_items]


@pytest.fixture(scope="module", autouse=True)
def hide_gpu_from_auto_backend(request):
    """Make backend="auto" select the CPU outside tests/cuda, even on a machine with a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "cuda":
            patch.setattr("ldps_engine.backends.cuda.is_gpu_present", lambda: False)
        yield


class TinyDenoiser(nn.Module):
    """Nearly the exact denoiser of N(0, I), so that samples stay of order 1."""

    def __init__(self):
        super().__init__()
        self.register_buffer("noise", (1 - ALPHA_BAR).sqrt().float())
        self.register_buffer("signal", ALPHA_BAR.sqrt().float())
        self.layers = nn.Sequential(nn.Conv2d(2, 6, 3, padding=1), nn.SiLU(), nn.Conv2d(6, 2, 1))

    def forward(self, z, t):
        noise, signal = (table[t.long(), None, None, None] for table in (self.noise, self.signal))
        return noise * (z + signal * self.layers(z))


@pytest.fixture(scope="session")
def tiny_networks():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        networks = {
            "denoiser": TinyDenoiser(),
            "decoder": nn.Sequential(
                nn.Conv2d(2, 16, 3, padding=1), nn.Tanh(), nn.Conv2d(16, 16, 1), nn.PixelShuffle(4)
            ),
            "surrogate": nn.Sequential(
                nn.Conv2d(1, 5, 5, padding=2), nn.GELU(), nn.Conv2d(5, 1, 3, padding=1)
            ),
        }
    return {name: network.eval().requires_grad_(False) for name, network in networks.items()}


@pytest.fixture(scope="session")
def tiny_model(tiny_networks, tmp_path_factory):
    """The path of a model on a 16 × 12 grid over the unit square, with no prior statistics."""
    z = torch.randn(2, 2, 3, 4, generator=torch.Generator().manual_seed(0))
    t = torch.tensor([5.0, 700])
    log_k = tiny_networks["decoder"](z)
    inputs = {"denoiser": (z, t), "decoder": (z,), "surrogate": (log_k,)}
    arrays = {
        "alpha_bar": ALPHA_BAR,
        "check_z": z,
        "check_t": t,
        "check_epsilon": tiny_networks["denoiser"](z, t),
        "check_log_k": log_k,
        "check_state": tiny_networks["surrogate"](log_k),
    }
    path = tmp_path_factory.mktemp("model") / "tiny.ldps"
    Model(
        Manifest(name="tiny", grid=Grid(16, 12, 1 / 16, 1 / 12), latent=(2, 3, 4)),
        {name: export_onnx(network, *inputs[name]) for name, network in tiny_networks.items()},
        {name: array.numpy() for name, array in arrays.items()},
    ).save(path)
    return path
