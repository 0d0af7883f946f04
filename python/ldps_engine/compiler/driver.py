"""Compiles a model to differentiated networks, and those to a plan."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ..errors import ModelError
from ..model.archive import Model
from ..model.validation import SURROGATE_ERROR_PREFIXES
from .autodiff.gradients import differentiate_network
from .autodiff.tangents import add_jvp
from .codegen.plan import write_plan
from .importer import import_network
from .ir import Network
from .passes.simplify import simplify_network

_RUNTIME_ARRAYS = {
    *(f"check_{name}" for name in ("t", "z", "epsilon", "log_k", "state")),
    *(f"latent_{name}" for name in ("mean", "basis", "variance", "tail")),
    "gaussian_families",
    "surrogate_error",
    "typical_state",
    "decoder_error",
    "mask",
}
_RUNTIME_ARRAY_PREFIXES = "time_basis_", *SURROGATE_ERROR_PREFIXES
# No sampler uses the denoiser's JVP, which would lengthen every start-up.
_NETWORKS_WITH_JVP = ("decoder", "surrogate")


def compile_network(network: Network) -> Network:
    """Simplify the imported `network` and add its VJP."""
    return simplify_network(differentiate_network(simplify_network(network)))


def compile_model_networks(model: Model) -> dict[str, Network]:
    """Import and compile each graph of `model`, and check its shapes against the manifest."""
    manifest = model.manifest
    signatures = {
        "denoiser": (manifest.latent, manifest.latent),
        "decoder": (manifest.latent, manifest.parameter_layout.shape),
        "surrogate": (manifest.parameter_layout.shape, manifest.surrogate_layout.shape),
    }
    compiled = {}
    for name, graph in model.graphs.items():
        input_shape, output_shape = ((1, *shape) for shape in signatures[name])
        steps = len(model.arrays["alpha_bar"]) if name == "denoiser" else None
        try:
            network = import_network(graph, steps=steps, shape=input_shape)
        except ModelError as error:
            raise ModelError(f"the {name}: {error}") from error
        if (network.x.shape, network.y.shape) != (input_shape, output_shape):
            raise ModelError(
                f"the {name} maps {network.x.shape} to {network.y.shape}, "
                f"and the manifest needs {input_shape} to {output_shape}"
            )
        network = compile_network(network)
        compiled[name] = add_jvp(network) if name in _NETWORKS_WITH_JVP else network
    return compiled


def compile_plan(
    model: Model,
    compiled: Mapping[str, Network],
    kernels: bool = True,
    estimated: Mapping[str, ArrayLike] | None = None,
) -> bytes:
    """Serialise `model` and its `compiled` networks as a plan.

    `kernels` is as for `write_plan`. `estimated` holds the latent_* arrays of a model that has
    none.
    """
    arrays = {
        name: array
        for name, array in model.arrays.items()
        if (name in _RUNTIME_ARRAYS or name.startswith(_RUNTIME_ARRAY_PREFIXES)) and array.size
    }
    alpha_bar = model.arrays["alpha_bar"]
    plan_arrays = {**arrays, **(estimated or {})}
    return write_plan(compiled, alpha_bar, plan_arrays, kernels, model.manifest, model.flow)
