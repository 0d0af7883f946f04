"""Exports PyTorch modules as the ONNX graphs that `ldps pack` and the model file take."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from ldps_engine.core.files import PathLike, write_atomically

OPSET = 20


def export_onnx(module: nn.Module, *examples: Tensor, path: PathLike | None = None) -> bytes:
    """Export a PyTorch module as one self-contained ONNX graph with a dynamic batch size.

    The module is traced in evaluation mode, and its training mode is restored afterwards.

    Args:
        module: The denoiser, decoder or surrogate to export.
        *examples: One tensor for each input of `module`, with the batch as its first dimension.
            A denoiser takes (z, t), where t is the diffusion step as a float.
        path: File to write the graph to, atomically. By default no file is written.

    Returns:
        The serialised ONNX model, including its weights.

    Raises:
        InputError: If `path` cannot be written.
        torch.onnx.OnnxExporterError: If PyTorch cannot trace or convert `module`.
    """
    # The exporter would treat a batch size of 1 as a constant.
    inputs = tuple(torch.cat([example[:1]] * 2) for example in examples)
    with _use_evaluation_mode(module), _suppress_exporter_warnings():
        program = torch.onnx.export(
            module,
            inputs,
            dynamo=True,
            opset_version=OPSET,
            dynamic_shapes=tuple({0: "batch"} for _ in inputs),
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # removes stack traces, which hold local paths
    graph: bytes = program.model_proto.SerializeToString()
    if path is not None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(graph)
    return graph


def load_weights(module: nn.Module, graph: bytes) -> None:
    """Load the weights of `module` by name from `graph`, an export of the same architecture."""
    initializers = {
        tensor.name: tensor for tensor in onnx.load_from_string(graph).graph.initializer
    }
    arrays = {name: onnx.numpy_helper.to_array(initializers[name]) for name in module.state_dict()}
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


@contextmanager
def _use_evaluation_mode(module: nn.Module) -> Iterator[None]:
    training_flags = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for submodule, training in training_flags.items():
            submodule.training = training


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Suppress the exporter's warnings about its internals and about missing optional packages."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
