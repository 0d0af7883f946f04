"""The timed models, each as PyTorch modules and as a model file with the same weights."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ldps_engine import Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest
from ldps_engine.sensors import draw_well_positions
from ldps_export import export_onnx
from ldps_export.networks import presets
from ldps_export.networks.denoiser import LatentGaussian
from ldps_export.networks.diffusion import ALPHA_BAR
from ldps_export.networks.shapes import Shape
from ldps_export.networks.surrogate import Surrogate
from ldps_export.priors import GaussianPrior

from ..common.networks import load_torch_networks
from ..common.paths import CACHE_DIRECTORY

WELL_COUNT = 128


@dataclass(frozen=True, eq=False)
class Workload:
    networks: dict[str, nn.Module]
    model: Model
    is_small: bool = False  # its kernels are short, and several samples fit in cache

    def __post_init__(self) -> None:
        for network in self.networks.values():
            network.eval().requires_grad_(False)

    @property
    def wells(self) -> Observations:
        """Wells with arbitrary values, which no field fits: invert them with `check=False`."""
        rng = np.random.default_rng(0)
        x, y = draw_well_positions(self.model.manifest.grid, WELL_COUNT, rng)
        return Observations(x=x, y=y, value=rng.uniform(0.01, 0.1, WELL_COUNT), noise=0.01)

    def draw_latents(self, batch_size: int) -> NDArray[np.float32]:
        """Return standard normal latents. Sample i is the same at every `batch_size`."""
        shape = batch_size, *self.model.manifest.latent
        return np.random.default_rng(0).standard_normal(shape, np.float32)


def load_shipped_workload() -> Workload:
    """Return `darcy-gaussian` with its trained weights."""
    model = Model.load("darcy-gaussian")
    return Workload(load_torch_networks(model), model, is_small=True)


def build_paper_workload(
    ny: int = 128,
    nx: int = 128,
    denoiser: presets.PaperDenoiser | None = None,
    autoencoder: presets.PaperAutoencoder | None = None,
    surrogate: presets.SurrogatePreset | None = None,
) -> Workload:
    """Return the paper's architectures with random weights, by default at the paper's sizes."""
    grid, autoencoder = Grid(nx, ny, 1 / nx, 1 / ny), autoencoder or presets.PaperAutoencoder()
    latent_shape = autoencoder.get_latent_shape(grid.shape)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        networks = {
            "denoiser": (denoiser or presets.PaperDenoiser()).build(latent_shape),
            "decoder": autoencoder.build_decoder(grid.shape),
            "surrogate": (surrogate or presets.PaperSurrogate()).build(grid.shape),
        }
        replace_constant_parameters(nn.ModuleDict(networks))
    return Workload(networks, _export_model(grid, latent_shape, networks))


def build_surrogate_workload(preset: presets.SurrogatePreset) -> Workload:
    """Return `darcy-gaussian` with a surrogate built from `preset`, with random weights."""
    base = load_shipped_workload()
    grid, latent_shape = base.model.manifest.grid, base.model.manifest.latent
    with torch.random.fork_rng():
        torch.manual_seed(0)
        surrogate = replace_constant_parameters(Surrogate(preset.build(grid.shape), grid.shape))
    trained_buffers = base.networks["surrogate"].named_buffers(recurse=False)
    surrogate.load_state_dict(dict(trained_buffers), strict=False)
    networks = base.networks | {"surrogate": surrogate}
    return Workload(networks, _export_model(grid, latent_shape, networks), is_small=True)


def build_full_space_workload() -> Workload:
    """Return `darcy-gaussian` with no decoder, and a random-weight denoiser on the full grid."""
    base = load_shipped_workload()
    grid, rank = base.model.manifest.grid, len(base.networks["denoiser"].get_buffer("basis"))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        denoiser = replace_constant_parameters(presets.CompactDenoiser().build(grid.shape, rank))
        denoiser.set_gaussian(_build_smooth_gaussian(grid, rank))
    networks = {"denoiser": denoiser, "surrogate": base.networks["surrogate"]}
    return Workload(networks, _export_model(grid, grid.shape, networks), is_small=True)


def replace_constant_parameters[Module: nn.Module](network: Module) -> Module:
    """Randomise `network`'s unit scales and zero weights in place, and return it.

    The compiler would fold those initial values away, which it cannot do for trained weights.
    """
    for module in network.modules():
        if isinstance(module, nn.GroupNorm | nn.LayerNorm):
            nn.init.normal_(module.weight, 1, 0.1)
            nn.init.normal_(module.bias, 0, 0.1)
    for parameter in network.parameters():
        if not parameter.any():
            nn.init.normal_(parameter, 0, 0.02)
    return network


def _build_smooth_gaussian(grid: Grid, rank: int) -> LatentGaussian:
    modes = torch.tensor(GaussianPrior().karhunen_loeve(grid, rank)).flatten(1).float()
    mean, norms = 0.01 * torch.randn(modes.shape[1]), modes.norm(dim=1)
    return LatentGaussian(mean, modes / norms[:, None], norms**2, torch.tensor(1e-4))


def _export_model(grid: Grid, latent_shape: Shape, networks: dict[str, nn.Module]) -> Model:
    """Export `networks` to a model file, which is cached: export takes longer than most timings."""
    source_paths = [Path(__file__), *sorted(Path(presets.__file__).parent.glob("*.py"))]
    source_code = b"".join(map(Path.read_bytes, source_paths))
    digest = hashlib.sha256(repr((grid, networks)).encode() + source_code)
    for weight in nn.ModuleDict(networks).state_dict().values():
        digest.update(weight.numpy().tobytes())
    path = CACHE_DIRECTORY / f"seeded-{digest.hexdigest()[:16]}.ldps"
    if not path.exists():
        z, t, field = torch.zeros(1, *latent_shape), torch.zeros(1), torch.zeros(1, *grid.shape)
        inputs = {"denoiser": (z, t), "decoder": (z,), "surrogate": (field,)}
        graphs = {name: export_onnx(network, *inputs[name]) for name, network in networks.items()}
        manifest = Manifest(name="seeded", grid=grid, latent=latent_shape)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        Model(manifest, graphs, {"alpha_bar": ALPHA_BAR.numpy()}).save(path)
    return Model.load(path)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "shipped": load_shipped_workload,
    "paper": build_paper_workload,
    "vit": lambda: build_surrogate_workload(presets.CompactViT()),
    "deeponet": lambda: build_surrogate_workload(presets.CompactDeepONet()),
    "full-space": build_full_space_workload,
    "paper-vit": lambda: build_paper_workload(surrogate=presets.PaperViT()),
    "paper-deeponet": lambda: build_paper_workload(surrogate=presets.PaperDeepONet()),
    "40x20": lambda: build_paper_workload(40, 20),
    # No kernel or heuristic was tuned on the remaining workloads.
    "28x52": lambda: build_paper_workload(28, 52),
    "220x60": lambda: build_paper_workload(220, 60),
    "256x256": lambda: build_paper_workload(
        256, 256, autoencoder=presets.PaperAutoencoder(blocks=1)
    ),
    "odd": lambda: build_paper_workload(
        72,
        88,
        presets.PaperDenoiser(widths=(35, 63, 91), groups=7),
        presets.PaperAutoencoder(channels=3, widths=(75, 51, 27), blocks=2, groups=3),
        presets.PaperSurrogate(width=21, modes=11, depth=3, projection=67),
    ),
    "attention": lambda: build_paper_workload(
        denoiser=presets.PaperDenoiser(widths=(96, 192), attention=True),
        autoencoder=presets.PaperAutoencoder(widths=(48, 24, 16), blocks=1),
        surrogate=presets.PaperSurrogate(width=20, modes=12, projection=64),
    ),
}
