"""The guided step on a GPU, in the engine and in PyTorch. Implementations are created lazily."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from ldps_engine import Engine
from ldps_engine.compiler.ir import Array
from ldps_export.networks.spectral import CosineConv2d, SpectralConv2d

from .configurations import ENGINE_NAME
from .implementation import TIMESTEP, Implementation, call_repeatedly, wrap_engine
from .pytorch_step import MisfitFunction, build_misfit_function, run_guided_step
from .workloads import Workload

Factories = dict[str, Callable[[Array], Implementation]]  # by label; each takes the latents
StepFunction = Callable[[], Tensor]  # runs one guided step, and returns the gradient

# One graph holds the whole step. `reduce-overhead` would leave autograd and the update outside it.
COMPILED_MODE = "compiled, CUDA graph"

_load_cached_engine = cache(Engine)


def _list_engine_factories(
    workload: Workload, backend: str, precisions: Sequence[str]
) -> Factories:
    # TensorRT and ONNX Runtime engines use too much memory to be cached.
    load_engine = _load_cached_engine if backend == "cuda" else Engine

    def create_implementation(precision: str, latents: Array) -> Implementation:
        return wrap_engine(load_engine(workload.model, backend, precision), workload.wells, latents)

    return {
        f"{ENGINE_NAME}, {backend} ({precision})": partial(create_implementation, precision)
        for precision in precisions
    }


def _list_native_factories(workload: Workload, device: str) -> Factories:
    return _list_engine_factories(workload, "cuda", ("fp16", "fp32"))


def _list_runtime_factories(workload: Workload, device: str) -> Factories:
    """Return the TensorRT and ONNX Runtime backends, if they are installed with GPU support."""
    factories: Factories = {}
    if find_spec("tensorrt"):
        factories |= _list_engine_factories(workload, "tensorrt", ("fp16", "fp32"))
    if find_spec("onnxruntime"):
        import onnxruntime

        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            factories |= _list_engine_factories(workload, "onnxruntime", ("fp32",))
    return factories


class _Float32Wrapper(nn.Module):
    """Runs `module` in fp32: cuFFT has no bf16, and CUDA autocast does not upcast for it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.module(x.float())


def _convert_gemm_weights(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | CosineConv2d):
        module.bfloat16()


def _build_gpu_misfit_function(workload: Workload, precision: str, device: str) -> MisfitFunction:
    """Enable TF32 and cuDNN autotuning, and for bf16 the tensor cores' channels-last layout.

    Autocast would convert frozen weights to bf16 in every step, so they are converted here.
    """
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    networks = copy.deepcopy(workload.networks)
    for module in list(nn.ModuleDict(networks).modules()):
        for name, child in module.named_children():
            if isinstance(child, SpectralConv2d):
                setattr(module, name, _Float32Wrapper(child))
        if precision == "bf16":
            _convert_gemm_weights(module)
    workload = replace(workload, networks=networks)
    return build_misfit_function(workload, precision, precision == "bf16", device)


def _record_cuda_graph(run_step: StepFunction) -> StepFunction:
    """Capture `run_step` in a CUDA graph, and return a function that replays it."""
    warmup_stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    warmup_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warmup_stream):  # capture requires a warm-up on a non-default stream
        call_repeatedly(run_step, 3)
    torch.cuda.current_stream().wait_stream(warmup_stream)
    with torch.cuda.graph(graph):
        gradient = run_step()

    # The default argument keeps alive the input tensors that the graph reads.
    def replay_graph(_input_owner: StepFunction = run_step) -> Tensor:
        graph.replay()
        return gradient

    return replay_graph


def _create_pytorch_implementation(
    workload: Workload, mode: str, precision: str, device: str, latents: Array
) -> Implementation:
    compute_misfit = _build_gpu_misfit_function(workload, precision, device)
    if mode == COMPILED_MODE:
        torch.compiler.reset()
        compute_misfit = torch.compile(compute_misfit, dynamic=False)
    z = torch.tensor(latents, device=device)
    t = torch.full((len(latents),), float(TIMESTEP), device=device)
    run_step: StepFunction = partial(run_guided_step, compute_misfit, z, t)
    if mode != "eager":
        run_step = _record_cuda_graph(run_step)

    def run_steps(step_count: int) -> None:
        call_repeatedly(run_step, step_count - 1)
        run_step().flatten()[0].item()  # synchronises with the device

    return Implementation(
        f"PyTorch, {mode}", precision, lambda: run_step().cpu().numpy(), run_steps
    )


def _list_pytorch_factories(
    mode: str, precisions: Sequence[str], workload: Workload, device: str
) -> Factories:
    return {
        f"PyTorch, {mode} ({precision})": partial(
            _create_pytorch_implementation, workload, mode, precision, device
        )
        for precision in precisions
    }


# Each family takes a workload and a PyTorch device.
FAMILIES: dict[str, Callable[[Workload, str], Factories]] = {
    "native": _list_native_factories,
    "eager": partial(_list_pytorch_factories, "eager", ("tf32", "bf16")),
    "graphs": partial(_list_pytorch_factories, "CUDA graph", ("tf32", "bf16")),
    "compiled": partial(_list_pytorch_factories, COMPILED_MODE, ("tf32", "bf16")),
    "runtimes": _list_runtime_factories,
}
