"""The targets of `ldps compile`: a plan, ONNX graphs, or TensorRT engines."""

from collections.abc import Mapping
from pathlib import Path

from .. import _runtime
from ..backends.tensor_rt import build_engine_files
from ..compiler.codegen.emit_onnx import emit_model
from ..compiler.driver import compile_model_networks
from ..compiler.ir import Network
from ..core import arguments
from ..core.files import (
    PathLike,
    check_directory,
    check_replaceable,
    write_atomically,
    write_directory,
)
from ..engine import Engine
from ..errors import InputError
from ..model.archive import Model, resolve_model_path


def compile_model(
    source: PathLike,
    target: str,
    output: PathLike,
    precision: str = "fp32",
    overwrite: bool = False,
) -> None:
    """Compile the model `source` to `output`, a file for the "plan" `target`, else a directory."""
    arguments.parse_choice("target", target, ("plan", "onnx", "tensorrt"))
    arguments.parse_choice("precision", precision, ("fp32", "bf16", "fp16"))
    if precision != "fp32" and target != "tensorrt":
        raise InputError(
            f"precision is {precision!r}, but only the tensorrt target takes a precision"
        )
    inputs = [resolve_model_path(source)]
    model = Model.load(source)
    if target == "plan":
        check_replaceable(output, "plan", overwrite, inputs)
        plan = Engine(model, "cpu").plan()
        with write_atomically(output) as temporary_path:
            temporary_path.write_bytes(plan)
        return
    if model.flow is not None:
        raise InputError(_runtime.describe_network_requirement(f"the target {target}"))
    check_directory(output)
    compiled = compile_model_networks(model)
    files = (
        _emit_onnx_files(compiled) if target == "onnx" else build_engine_files(compiled, precision)
    )
    # A TensorRT engine's name holds the digest of its content, so it matches no other file.
    if target == "onnx" and Path(output).is_dir():
        for name in files:
            check_replaceable(Path(output, name), "graph", overwrite)
    write_directory(output, files, inputs)


def _emit_onnx_files(compiled: Mapping[str, Network]) -> dict[str, bytes]:
    files = {}
    for name, network in compiled.items():
        files[f"{name}.onnx"] = emit_model(network, "forward").SerializeToString()
        files[f"{name}_vjp.onnx"] = emit_model(network, "vjp").SerializeToString()
    return files
