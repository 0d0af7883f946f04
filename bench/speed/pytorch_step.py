"""The guided step in PyTorch, eager and compiled."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ldps_engine.compiler.ir import Array
from ldps_export.networks.deeponet import Trunk
from ldps_export.networks.spectral import SpectralConv2d, invert_half_spectrum

from .configurations import Configuration
from .implementation import TIMESTEP, Implementation, build_observation_maps, call_repeatedly
from .workloads import Workload

CHUNK_SIZE = 8  # this many samples of a small model fit in cache

# Maps (z, t) to the misfit and the unguided DDIM update of z.
MisfitFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class _ComplexSpectralConv2d(nn.Module):
    """`SpectralConv2d` in complex arithmetic, which is faster in PyTorch but not exportable."""

    weight: Tensor

    def __init__(self, layer: SpectralConv2d) -> None:
        super().__init__()
        self.modes = layer.modes
        weight = torch.view_as_complex(layer.weight).flatten(2).permute(2, 0, 1)
        self.register_buffer("weight", weight.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        (rows, columns), (ny, nx) = self.modes, x.shape[-2:]
        spectrum = torch.fft.fft(torch.fft.rfft(x.float())[..., :columns], dim=2)
        truncated = torch.cat([spectrum[:, :, :rows], spectrum[:, :, -rows:]], dim=2)
        mixed = truncated.flatten(2).permute(2, 0, 1).contiguous() @ self.weight
        positive, negative = mixed.permute(1, 2, 0).unflatten(2, (2 * rows, columns)).chunk(2, 2)
        padding = positive.new_zeros(*positive.shape[:2], ny - 2 * rows, columns)
        padded = torch.cat([positive, padding, negative], dim=2)
        return invert_half_spectrum(padded, nx)


class _PrecomputedTrunk(nn.Module):
    """A DeepONet trunk evaluated once, as in the engine: it does not depend on the input."""

    basis: Tensor

    def __init__(self, trunk: Trunk, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("basis", trunk().T.contiguous().to(dtype))

    def forward(self) -> Tensor:
        return self.basis.T


def build_misfit_function(
    workload: Workload, precision: str, channels_last: bool, device: str = "cpu"
) -> MisfitFunction:
    """Return the misfit of an optimised copy of `workload`'s networks on `device`."""
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    is_bf16 = precision == "bf16"
    modules = copy.deepcopy(workload.networks)
    for module in list(nn.ModuleDict(modules).to(device).modules()):
        for name, child in module.named_children():
            if isinstance(child, SpectralConv2d):
                setattr(module, name, _ComplexSpectralConv2d(child))
            if isinstance(child, Trunk):
                dtype = torch.bfloat16 if is_bf16 else torch.float32
                setattr(module, name, _PrecomputedTrunk(child, dtype))
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=memory_format)
    mask, values = (
        torch.tensor(array, device=device) for array in build_observation_maps(workload)
    )
    alpha_bar, next_alpha_bar = map(
        float, workload.model.arrays["alpha_bar"][[TIMESTEP, TIMESTEP - 1]]
    )

    def compute_misfit(z: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(device, torch.bfloat16, enabled=is_bf16):
            epsilon = modules["denoiser"](z, t).float()
            denoised = (z - (1 - alpha_bar) ** 0.5 * epsilon) / alpha_bar**0.5
            field = modules["decoder"](denoised) if "decoder" in modules else denoised
            state = modules["surrogate"](field).float()
        next_z = next_alpha_bar**0.5 * denoised + (1 - next_alpha_bar) ** 0.5 * epsilon
        return (mask * (state - values)).square().sum(), next_z.detach()

    return compute_misfit


def run_guided_step(compute_misfit: MisfitFunction, z: Tensor, t: Tensor) -> Tensor:
    """Run one guided step from `z` at timestep `t`, and return the misfit's gradient."""
    z = z.detach().requires_grad_()
    misfit, next_z = compute_misfit(z, t)
    (gradient,) = torch.autograd.grad(misfit, z)
    next_z -= 0.1 * gradient / gradient.flatten(1).norm(dim=1)[:, None, None, None]
    return gradient


def iter_pytorch_implementations(
    workload: Workload, config: Configuration, latents: Array
) -> Iterator[Implementation]:
    """Yield eager PyTorch in each memory layout and chunk size, then `torch.compile`."""
    torch.set_num_threads(config.thread_count)
    torch.set_flush_denormal(True)
    batch_size = len(latents)
    chunk_sizes = {batch_size, min(batch_size, CHUNK_SIZE) if workload.is_small else batch_size}
    layouts = {"channels first": False, "channels last": True}
    for layout, channels_last in layouts.items() if "eager" in config.baselines else ():
        compute_misfit = build_misfit_function(workload, config.precision, channels_last)
        for chunk_size in sorted(chunk_sizes):
            yield _wrap_misfit("PyTorch eager", layout, compute_misfit, latents, chunk_size)
    if "compile" in config.baselines:
        compiled_misfit = torch.compile(
            build_misfit_function(workload, config.precision, channels_last=True),
            fullgraph=True,
            dynamic=False,
            options={"cpp_wrapper": workload.is_small},  # faster only if kernels are short
        )
        # No chunks: at batch size 8, PyTorch's AVX-512 code for this model corrupted the heap
        # (observed in 2.13, and not retested).
        yield _wrap_misfit("torch.compile", "channels last", compiled_misfit, latents, batch_size)


def compute_reference_gradient(workload: Workload, latents: Array, thread_count: int) -> Array:
    """Return the misfit's gradient at `latents`, from eager PyTorch on the CPU in fp32."""
    config = Configuration("reference", len(latents), thread_count, baselines=["eager"])
    return next(iter_pytorch_implementations(workload, config, latents)).compute_gradient()


def _wrap_misfit(
    name: str, layout: str, compute_misfit: MisfitFunction, latents: Array, chunk_size: int
) -> Implementation:
    chunks = torch.from_numpy(latents).split(chunk_size)
    t = torch.full((chunk_size,), float(TIMESTEP))

    def run_step() -> Array:
        return np.concatenate([run_guided_step(compute_misfit, chunk, t) for chunk in chunks])

    variant = f"{layout}, batch {chunk_size}"
    return Implementation(name, variant, run_step, partial(call_repeatedly, run_step))
