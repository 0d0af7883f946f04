"""A small untrained model with layers, a rotated grid, a mask and two outputs."""

import numpy as np
import torch
from torch import nn

from ldps_engine import Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output, Sampler
from ldps_export import export_onnx

GRID = Grid(6, 4, 250, 100, layers=2, origin=(5e5, 4.1e6), rotation=30)
OUTPUTS = Output("head", layers=2), Output("drawdown")


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.SiLU(), nn.Conv2d(4, 2, 1))

    def forward(self, z: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        return (0.05 + t[:, None, None, None] / 21) * (z + 0.1 * self.layers(z))


@torch.no_grad()
def build_layered_model() -> Model:
    """Return the model. It stores no Gaussian fit, so loading it computes one."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        denoiser = Denoiser()
        decoder = nn.Sequential(
            nn.Conv2d(2, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.Tanh(), nn.PixelShuffle(2)
        )
        surrogate = nn.Sequential(nn.Conv2d(2, 5, 3, padding=1), nn.GELU(), nn.Conv2d(5, 3, 1))
        z, t = torch.randn(2, 2, 2, 3), torch.tensor([3.0, 17])
    log_k = decoder(z)
    graphs = {
        "denoiser": export_onnx(denoiser.eval(), z, t),
        "decoder": export_onnx(decoder.eval(), z),
        "surrogate": export_onnx(surrogate.eval(), log_k),
    }
    check_values = {
        "z": z,
        "t": t,
        "epsilon": denoiser(z, t),
        "log_k": log_k,
        "state": surrogate(log_k),
    }
    arrays = {f"check_{name}": array.numpy() for name, array in check_values.items()} | {
        "alpha_bar": 1 - (0.05 + np.arange(20) / 21) ** 2,
        "surrogate_error": np.linspace(0.01, 0.02, 72, dtype=np.float32).reshape(3, 4, 6),
        "mask": np.arange(48).reshape(GRID.shape) != 47,
    }
    manifest = Manifest(
        name="layered", grid=GRID, latent=(2, 2, 3), outputs=OUTPUTS, sampler=Sampler(6)
    )
    return Model(manifest, graphs, arrays)


def make_layered_wells() -> Observations:
    rng = np.random.default_rng(0)
    return Observations(
        *GRID.to_world(rng.uniform(0, 5, 8), rng.uniform(0, 4, 8)),
        rng.normal(0, 0.1, 8),
        sigma=rng.uniform(0.05, 0.1, 8),
        kind=["head"] * 6 + ["log_k"] * 2,
        output=["head"] * 4 + ["drawdown"] * 4,
        layer=[0, 1, 1, 0, None, 0, 1, 0],
    )
