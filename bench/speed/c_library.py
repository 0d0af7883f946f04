"""The C library's latency, load time and size, for the demonstration case on the CPU."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ldps_engine import Engine
from ldps_engine.demo import MODEL, demo_case

from ..common.tables import format_markdown_table
from ..common.timing import measure_seconds
from .report import format_with_target

CALLS_PER_ROUND = {"invert": 100, "misfit_gradient": 200, "forward": 200}
LOAD_COUNT = 21
TABLE_HEADER = "ms", "Calls", "C, median", "C, 99%", "Python, median", "Python, 99%", "C ÷ Python"


def _get_install_directory(option: str) -> str:
    command = sys.executable, "-m", "ldps_engine", "config", option
    return subprocess.check_output(command, text=True).strip()


def _compile_program(program_path: Path, library_directory: str) -> None:
    source_path = Path(__file__).with_name("c_library_latency.c")
    flags = [f"-I{_get_install_directory('--include-dir')}", f"-L{library_directory}"]
    flags += [f"-Wl,-rpath,{library_directory}", "-lldps"]
    subprocess.run(["cc", "-O2", source_path, "-o", program_path, *flags], check=True)


def run_benchmark(directory: Path, round_count: int) -> str:
    """Time each function from C and from Python, with temporary files in `directory`."""
    engine, (truth, wells) = Engine(MODEL, "cpu"), demo_case()
    plan_path, wells_path, program_path = (directory / name for name in ("plan", "wells", "main"))
    plan_path.write_bytes(engine.plan())
    np.array([wells.x, wells.y, wells.value, wells.sigma]).tofile(wells_path)
    library_directory = _get_install_directory("--lib-dir")
    _compile_program(program_path, library_directory)

    def run_program(function_name: str, call_count: int) -> list[float]:
        """Return the seconds of the load, followed by those of each call."""
        command = program_path, plan_path, wells_path, function_name, str(call_count)
        return list(map(float, subprocess.check_output(command).split()))

    z = np.zeros((1, *engine.model.manifest.latent), np.float32)
    field = np.zeros((1, *truth.shape), np.float32)
    python_functions: dict[str, Callable[[int], object]] = {
        "invert": lambda seed: engine.invert(wells, 1, seed),
        "misfit_gradient": lambda _: engine.misfit_gradient(z, 500, wells),
        "forward": lambda _: engine.forward(field),
    }
    rows = []
    for name, call_count in CALLS_PER_ROUND.items():
        c_seconds, python_seconds = [], []
        # Interleave the two, so that both see the same system load. Each discards its first call.
        for _ in range(round_count):
            c_seconds += run_program(name, call_count + 1)[2:]
            python_seconds += [
                measure_seconds(python_functions[name], seed) for seed in range(call_count + 1)
            ][1:]
        quantiles = np.quantile([c_seconds, python_seconds], [0.5, 0.99], axis=1).T.ravel()
        median_ratio = format_with_target(quantiles[0] / quantiles[2], maximum=1)
        milliseconds = [f"{1e3 * seconds:.3g}" for seconds in quantiles]
        rows.append([name, str(len(c_seconds)), *milliseconds, median_ratio])
    load_seconds = np.median([run_program("invert", 0)[0] for _ in range(LOAD_COUNT)])
    library_bytes = next(Path(library_directory).glob("libldps.*")).stat().st_size
    return (
        f"{format_markdown_table(TABLE_HEADER, rows)}\n\n{engine.isa}, {engine.threads} threads\n"
        f"Load in a new process, median of {LOAD_COUNT}, ms: "
        f"{format_with_target(1e3 * load_seconds, maximum=20)}\n"
        f"Plan, MB: {plan_path.stat().st_size / 1e6:.2f}\n"
        f"Library, MB: {library_bytes / 1e6:.2f} (the target is 5 without CUDA)"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.speed.c_library", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print(run_benchmark(Path(directory), options.rounds))


if __name__ == "__main__":
    main()
