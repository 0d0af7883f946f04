"""The guided step as one ONNX graph, in ONNX Runtime and OpenVINO."""

import math
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
import onnx

from ldps_engine.compiler import ir
from ldps_engine.compiler.codegen.emit_onnx import emit_model
from ldps_engine.compiler.driver import compile_model_networks
from ldps_engine.compiler.ir import Array, Network, Node, build
from ldps_engine.compiler.passes.decompose import decompose_node

from .configurations import Configuration
from .implementation import TIMESTEP, Implementation, build_observation_maps, call_repeatedly
from .workloads import Workload

Session = Callable[[dict[str, Array]], Array]  # maps named inputs to the graph's only output


@lru_cache(maxsize=1)
def _compile_workload(workload: Workload) -> dict[str, Network]:
    return compile_model_networks(workload.model)


def build_gradient_graph(
    workload: Workload, expanded_op_type: type[ir.Op] | None = None
) -> onnx.ModelProto:
    """Return one graph from (z, t) to the misfit's gradient, so a runtime can optimise all of it.

    Operators of `expanded_op_type` are expanded as they are for the engine's kernels.
    """
    compiled = _compile_workload(workload)
    alpha_bar = workload.model.arrays["alpha_bar"][TIMESTEP]
    mask, values = map(build.make_constant, build_observation_maps(workload))
    substitutions: dict[Node, Node] = {}

    def substitute_input(output: Node | None, input_node: Node | None, value: Node) -> Node:
        """Return `output` with `value` for `input_node`. A VJP reuses its forward pass's nodes."""
        assert output and input_node
        substitutions[input_node] = value
        for node in ir.sort_topologically([output]):
            if node not in substitutions:
                inputs = tuple(substitutions[operand] for operand in node.inputs)
                substitutions[node] = Node(node.op, inputs, node.shape)
        return substitutions[output]

    def apply_tweedie(x: Node, epsilon: Node) -> Node:
        scaled = build.apply_op("mul", epsilon, math.sqrt(1 - alpha_bar))
        return build.apply_op("mul", build.apply_op("sub", x, scaled), 1 / math.sqrt(alpha_bar))

    denoiser = compiled["denoiser"]
    chain = [compiled[name] for name in ("decoder", "surrogate") if name in compiled]
    z = denoiser.x
    state = apply_tweedie(z, substitute_input(denoiser.y, z, z))
    for network in chain:
        state = substitute_input(network.y, network.x, state)
    gradient = build.apply_op(
        "mul", build.apply_op("sub", state, values), build.apply_op("mul", mask, 2)
    )
    for network in reversed(chain):
        gradient = substitute_input(network.dx, network.dy, gradient)
    gradient = apply_tweedie(gradient, substitute_input(denoiser.dx, denoiser.dy, gradient))
    if expanded_op_type:
        (gradient,) = ir.rewrite_graph(
            [gradient],
            lambda node: decompose_node(node) if isinstance(node.op, expanded_op_type) else node,
        )
    return emit_model(Network(z, gradient), "forward")


def iter_onnx_implementations(
    workload: Workload, config: Configuration, latents: Array
) -> Iterator[Implementation]:
    """Yield each runtime with threads inside one session, and with one session per thread."""
    batch_size = len(latents)
    samples_per_thread = batch_size // config.thread_count
    partitions = [(1, batch_size)]  # (session count, chunk size)
    if batch_size > 1:  # small chunks stay in cache
        chunk_sizes = {1, samples_per_thread, min(8, samples_per_thread)}
        partitions += [(config.thread_count, chunk_size) for chunk_size in sorted(chunk_sizes)]
    runtimes = {
        # It has no bf16 kernels for x86, so it runs in fp32 in every configuration.
        "onnxruntime": ("ONNX Runtime", _open_onnxruntime_session, None),
        # It returns wrong gradients if the graph has a strided ConvTranspose.
        "openvino": ("OpenVINO", _open_openvino_session, ir.ConvTranspose),
    }
    selected_runtimes = [runtimes[key] for key in runtimes if key in config.baselines]
    for is_rewritten in (False, True) if "rewritten" in config.baselines else (False,):
        for name, open_session, unsupported_op_type in selected_runtimes:
            graph = build_gradient_graph(workload, ir.Op if is_rewritten else unsupported_op_type)
            label = f"{name}, rewritten" if is_rewritten else name
            for session_count, chunk_size in dict.fromkeys(partitions):
                session_threads = config.thread_count // session_count
                arguments = graph, config, session_threads, chunk_size
                with ThreadPoolExecutor(session_count) as pool:  # compiling takes seconds
                    futures = [pool.submit(open_session, *arguments) for _ in range(session_count)]
                sessions = [future.result() for future in futures]
                yield _wrap_sessions(label, sessions, graph, latents, chunk_size)


def _open_onnxruntime_session(
    graph: onnx.ModelProto, config: Configuration, session_threads: int, batch_size: int
) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = session_threads, 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    batch_dimension = graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    options.add_free_dimension_override_by_name(batch_dimension, batch_size)
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)[0]


def _open_openvino_session(
    graph: onnx.ModelProto, config: Configuration, session_threads: int, batch_size: int
) -> Session:
    sys.modules["openvino_telemetry"] = None  # otherwise importing OpenVINO sends telemetry
    import openvino

    core = openvino.Core()
    model = core.read_model(graph.SerializeToString())
    model.reshape({port: [batch_size, *port.partial_shape[1:].to_shape()] for port in model.inputs})
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": session_threads,
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[config.precision],
        "ENABLE_CPU_PINNING": session_threads > 1,  # single-threaded sessions would share one core
    }
    compiled = core.compile_model(model, "CPU", properties)
    idle_requests = [compiled.create_infer_request() for _ in range(config.thread_count)]

    def run_inference(inputs: dict[str, Array]) -> Array:
        request = idle_requests.pop()
        output = request.infer(inputs, share_inputs=True)[0]
        idle_requests.append(request)
        return output

    return run_inference


def _wrap_sessions(
    name: str, sessions: list[Session], graph: onnx.ModelProto, latents: Array, chunk_size: int
) -> Implementation:
    """Distribute chunks of `latents` over `sessions`, each of which runs on a separate thread."""
    input_names = [value.name for value in graph.graph.input]
    t = np.full(chunk_size, TIMESTEP, np.float32)
    chunk_inputs = [
        dict(zip(input_names, (chunk, t), strict=False))
        for chunk in np.split(latents, len(latents) // chunk_size)
    ]

    def compute_gradient() -> Array:
        return np.concatenate([sessions[0](inputs) for inputs in chunk_inputs])

    def run_session(session_index: int, step_count: int) -> None:
        for inputs in chunk_inputs[session_index :: len(sessions)]:
            call_repeatedly(partial(sessions[session_index], inputs), step_count)

    def run_steps(step_count: int) -> None:
        with ThreadPoolExecutor(len(sessions)) as pool:
            list(pool.map(partial(run_session, step_count=step_count), range(len(sessions))))

    variant = f"{len(sessions)} × batch {chunk_size}"
    return Implementation(name, variant, compute_gradient, run_steps)
