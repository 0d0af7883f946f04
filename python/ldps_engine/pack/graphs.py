"""The user's ONNX graphs: reading them, importing them and recording their check values."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError

from ..compiler.importer import import_network
from ..compiler.ir import Array, Network, Shape
from ..compiler.ir.evaluate import evaluate_graph
from ..core.files import PathLike
from ..errors import ModelError

GraphSource = PathLike | bytes


def list_weight_files(path: PathLike) -> set[Path]:
    """Return the external files that hold the weights of the graph at `path`."""
    graph = _parse_graph("graph", path, load_weights=False).graph
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    return {Path(path).parent / entry.value for entry in entries if entry.key == "location"}


def _parse_graph(role: str, path: PathLike, *, load_weights: bool) -> onnx.ModelProto:
    try:
        # onnx rejects weights outside the graph's directory.
        return onnx.load(path, format="protobuf", load_external_data=load_weights)
    except OSError as error:
        raise ModelError(f"cannot read the {role} {path}: {error.strerror or error}") from error
    except DecodeError as error:
        raise ModelError(f"the {role} {path} is damaged, or not an ONNX file") from error
    except (onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise ModelError(f"cannot read the weights of the {role} {path}: {error}") from error


def load_graph(role: str, source: GraphSource) -> bytes:
    """Return the serialized graph `source` with its weights inlined. `role` is for messages."""
    if isinstance(source, bytes):
        return source
    try:
        return _parse_graph(role, source, load_weights=True).SerializeToString()
    except EncodeError as error:
        raise ModelError(f"the {role} {source} is over the limit of 2 GiB") from error


def import_chain(graphs: dict[str, bytes], steps: int) -> dict[str, Network]:
    """Import `graphs` in order, each with the previous graph's output shape as its input shape."""
    networks = {"denoiser": import_graph("denoiser", graphs, steps=steps)}
    latent_shape, field_shape = networks["denoiser"].x.shape, networks["denoiser"].y.shape
    if field_shape != latent_shape:
        raise ModelError(
            f"the denoiser must return its input's shape {latent_shape}, not {field_shape}"
        )
    if "decoder" in graphs:
        networks["decoder"] = import_graph("decoder", graphs, shape=latent_shape)
        field_shape = networks["decoder"].y.shape
    networks["surrogate"] = import_graph("surrogate", graphs, shape=field_shape)
    state_shape = networks["surrogate"].y.shape
    if state_shape[2:] != field_shape[2:]:
        raise ModelError(
            f"the surrogate must keep the grid: it takes {field_shape} and returns {state_shape}"
        )
    return networks


def import_graph(
    role: str, graphs: dict[str, bytes], steps: int | None = None, shape: Shape | None = None
) -> Network:
    """Import `graphs[role]`, for a schedule of `steps` steps or an input of `shape`."""
    try:
        network = import_network(graphs[role], steps=steps, shape=shape)
    except ModelError as error:
        raise ModelError(f"{role}: {error}") from error
    if len(network.x.shape) != 4 or len(network.y.shape) != 4:
        raise ModelError(
            f"the {role} must take and return (batch, channels, rows, columns), "
            f"not {network.x.shape} and {network.y.shape}"
        )
    return network


def compute_check_values(networks: dict[str, Network], steps: int) -> dict[str, Array]:
    """Return the `check_*` arrays of `networks`, for a schedule of `steps` steps.

    They come from the IR's reference evaluator, since ONNX's is wrong for some common layers.
    """
    t = np.array([steps // 10, steps * 9 // 10], dtype=np.float32)
    shape = (len(t), *networks["denoiser"].x.shape[1:])
    z = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)

    def evaluate_network(role: str, x: Array) -> Array:
        network = networks[role]
        (y,) = evaluate_graph([network.y], {network.x: x[:, None]}, t.astype(int))
        if not np.isfinite(y).all():
            raise ModelError(f"the {role} returns NaN or infinity for a standard normal latent")
        return np.broadcast_to(y[:, 0], (len(t), *y.shape[2:])).astype(np.float32)

    epsilon = evaluate_network("denoiser", z)
    log_k = evaluate_network("decoder", z) if "decoder" in networks else z
    values = {
        "z": z,
        "t": t,
        "epsilon": epsilon,
        "log_k": log_k,
        "state": evaluate_network("surrogate", log_k),
    }
    return {f"check_{name}": array for name, array in values.items()}
