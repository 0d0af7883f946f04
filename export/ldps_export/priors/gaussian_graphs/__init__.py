"""The decoder and the denoiser of a Gaussian prior of θ, written as ONNX without PyTorch.

The latent is flat and standard normal: a block for the field, then one for each parameter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.ir import Network
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from ldps_engine.model.layout import ParameterLayout
from ldps_engine.pack.schedules import build_linear_schedule

from ..base import Array
from ..cells import CellPrior
from ..parameters import ParameterPrior
from ..variogram import VariogramPrior
from .builder import GraphBuilder
from .field import StandardField, build_standard_field

CHECK_STEPS = 50, 600  # one nearly clean latent and one that is mostly noise


class NotGaussian(Exception):
    """The prior has no closed-form decoder. The message gives the reason."""


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """θ = decode(z), where z is standard normal.

    Attributes:
        graphs: The ONNX graphs "decoder" and "denoiser".
        latent_shape: The manifest's `latent`.
        arrays: The model's arrays that depend on the prior alone.
        decoder: The imported graph "decoder".
    """

    graphs: dict[str, bytes]
    latent_shape: tuple[int, int, int]
    arrays: dict[str, NDArray[Any]]
    decoder: Network

    def decode(self, z: Array) -> Array:
        """Return θ (n, P) in float64 for the latents `z` (n, *latent_shape)."""
        return _evaluate_decoder(self.decoder, z).reshape(len(z), math.prod(self.decoder.y.shape))


def build_gaussian_prior(
    cell_prior: CellPrior, parameter_priors: Sequence[ParameterPrior] = ()
) -> GaussianPrior:
    """Return the joint prior of a site's field and parameters, or raise `NotGaussian`."""
    variogram, raster = cell_prior.prior, cell_prior.raster
    if not isinstance(variogram, VariogramPrior):
        raise NotGaussian("the prior is not a variogram")
    field = build_standard_field(variogram, raster, raster.cell_grid.layers)
    parameters = tuple(prior.parameter for prior in parameter_priors)
    parameter_fields = [
        build_standard_field(prior.variogram, raster, prior.parameter.shape[0])
        if prior.variogram
        else None
        for prior in parameter_priors
    ]
    sizes = [
        parameter_field.latent_size if parameter_field else parameter.size
        for parameter, parameter_field in zip(parameters, parameter_fields, strict=True)
    ]
    latent_size = field.latent_size + sum(sizes)
    latent_shape = 1, 1, latent_size

    graph = GraphBuilder("decoder")
    z = graph.add_reshape(graph.add_input("z", latent_shape), latent_size)
    field_z, start = graph.add_slice(z, 0, field.latent_size), field.latent_size
    blocks = [_add_conductivity(graph, field_z, field, variogram, cell_prior)]
    for parameter, parameter_field, size in zip(parameters, parameter_fields, sizes, strict=True):
        block_z = graph.add_slice(z, start, size)
        mean, std = np.array(math.log(parameter.geometric_mean)), np.array(parameter.sd_ln, float)
        if parameter_field:
            blocks.append(parameter_field.add_nodes(graph, block_z, mean, std))
        else:
            blocks.append(graph.add_node("Add", graph.add_node("Mul", block_z, std), mean))
        start += size
    theta_shape = ParameterLayout(raster.cell_grid, parameters).shape
    decoder_graph = graph.serialize(graph.add_concat(blocks), theta_shape)

    alpha_bar = build_linear_schedule()
    graphs = {"denoiser": _write_denoiser(latent_shape, alpha_bar), "decoder": decoder_graph}
    decoder = import_network(decoder_graph, shape=(1, *latent_shape))
    arrays: dict[str, NDArray[Any]] = {
        "alpha_bar": alpha_bar,
        "decoder_error": np.zeros((), np.float32),
        **_describe_latent(field, latent_size),
        **_compute_check_values(decoder, alpha_bar),
    }
    return GaussianPrior(graphs, latent_shape, arrays, decoder)


def _add_conductivity(
    graph: GraphBuilder, z: str, field: StandardField, variogram: VariogramPrior, prior: CellPrior
) -> str:
    """Map `z` to K in the transform of `prior.unknown`. A linear K is the exponential of ln K."""
    mean, std = (
        np.broadcast_to(values, len(field.mixing))[field.cell_layers]
        for values in (np.log(variogram.geometric_mean or 1.0), variogram.sd.astype(float))
    )
    if prior.unknown.transform == "log10":
        mean, std = mean / math.log(10), std / math.log(10)
    if prior.offset is not None:
        mean = mean + prior.offset.ravel()
    if prior.scale is not None:
        mean = mean + np.log(prior.scale).ravel()
    values = field.add_nodes(graph, z, mean, std)
    return graph.add_node("Exp", values) if prior.unknown.transform == "linear" else values


def _write_denoiser(latent_shape: tuple[int, ...], alpha_bar: Array) -> bytes:
    """Return the exact denoiser of N(0, I): ε = √(1 − ᾱ) z."""
    graph = GraphBuilder("denoiser")
    z, t = graph.add_input("z", latent_shape), graph.add_input("t", ())
    steps = graph.add_node("Cast", t, to=TensorProto.INT64)
    gain = graph.add_reshape(graph.add_node("Gather", np.sqrt(1 - alpha_bar), steps), 1, 1, 1)
    return graph.serialize(graph.add_node("Mul", z, gain), latent_shape)


def _describe_latent(field: StandardField, latent_size: int) -> dict[str, NDArray[Any]]:
    """Return the arrays of N(0, I). The engine tests the data against the basis's directions."""
    directions = field.compute_leading_directions().astype(np.float32)
    return {
        "latent_mean": np.zeros(latent_size, np.float32),
        "latent_basis": np.pad(directions, ((0, 0), (0, latent_size - field.latent_size))),
        "latent_variance": np.ones(len(directions), np.float32),
        "latent_tail": np.ones((), np.float32),
        "gaussian_families": np.array(True),
    }


def _compute_check_values(decoder: Network, alpha_bar: Array) -> dict[str, NDArray[Any]]:
    """Return the `check_*` arrays but `check_state`."""
    steps = np.array(CHECK_STEPS)
    shape = len(steps), *decoder.x.shape[1:]
    z = np.random.default_rng(0).standard_normal(shape, np.float32)
    values = {
        "z": z,
        "t": steps,
        "epsilon": np.sqrt(1 - alpha_bar[steps, None, None, None]) * z,
        "log_k": _evaluate_decoder(decoder, z),
    }
    return {f"check_{name}": array.astype(np.float32) for name, array in values.items()}


def _evaluate_decoder(decoder: Network, z: NDArray[Any]) -> Array:
    latents = np.asarray(z, float).reshape(len(z), *decoder.x.shape)
    [theta] = evaluate_graph([decoder.y], {decoder.x: latents})
    return np.asarray(theta[:, 0], float)
