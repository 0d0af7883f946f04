"""The configurations of the CPU benchmark, with their speedup targets."""

from collections.abc import Sequence
from dataclasses import dataclass

ENGINE_NAME = "ldps-engine"  # the label of the engine in results
# The baselines, by their command-line names. "rewritten" runs the selected ONNX runtimes on the
# compiler's rewritten graph as well, which no speedup is computed from.
BASELINES = "eager", "compile", "onnxruntime", "openvino", "rewritten"


@dataclass(frozen=True)
class Configuration:
    workload: str
    batch_size: int
    thread_count: int = 2
    precision: str = "fp32"
    isa: str | None = None  # None selects the widest supported instruction set
    min_baseline_speedup: float = 1.5
    min_torch_compile_speedup: float = 1.0
    is_quick: bool = False
    baselines: Sequence[str] = BASELINES

    @property
    def name(self) -> str:
        parts = (
            self.workload,
            f"b{self.batch_size}",
            f"t{self.thread_count}",
            self.precision,
            self.isa,
        )
        return "-".join(filter(None, parts))


CONFIGURATIONS = [
    Configuration("shipped", 1, min_baseline_speedup=2, min_torch_compile_speedup=5, is_quick=True),
    Configuration("shipped", 1, thread_count=1),
    Configuration("shipped", 64, min_baseline_speedup=2, is_quick=True),
    Configuration("shipped", 8, isa="avx2"),
    Configuration("paper", 1, min_baseline_speedup=2, is_quick=True),
    Configuration("paper", 8, min_baseline_speedup=2),
    Configuration("paper", 1, precision="bf16", min_baseline_speedup=2),
    Configuration("paper", 8, precision="bf16", min_baseline_speedup=2),
    Configuration("vit", 1, min_torch_compile_speedup=2),
    Configuration("deeponet", 1, min_torch_compile_speedup=2),
    Configuration("full-space", 1, min_torch_compile_speedup=2),
    Configuration("paper-vit", 1, min_torch_compile_speedup=2),
    Configuration("paper-deeponet", 1, min_torch_compile_speedup=2),
    Configuration("40x20", 64),
    Configuration("28x52", 16),
    Configuration("220x60", 1, isa="avx2"),
    Configuration("256x256", 1),
    Configuration("odd", 1, thread_count=1),
    Configuration("attention", 8),
]
