"""Times a guided step in the engine and in the baselines, one subprocess per configuration."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ldps_engine import _runtime
from ldps_engine.core.files import write_atomically

from ..common.paths import BUILD_DIRECTORY, CACHE_DIRECTORY, ROOT
from .configurations import BASELINES, CONFIGURATIONS, Configuration
from .report import format_results, plot_results


def _run_subprocess(config: Configuration, mode: str) -> dict[str, Any]:
    """Run `bench.speed.benchmark` on `config` in `mode` "warm" or "time", and return its result."""
    # Inherited OpenBLAS and OpenMP overrides would slow the baselines down.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OPENBLAS_", "OMP_"))
    }
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE_DIRECTORY / "inductor")
    if config.isa == "avx2":  # ONNX Runtime has no such option, and still uses AVX-512
        environment |= {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
        environment["MKL_ENABLE_INSTRUCTIONS"] = "AVX2"
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result.json")
        config_json = json.dumps(dataclasses.asdict(config))
        command = sys.executable, "-m", "bench.speed.benchmark", config_json, str(result_path), mode
        subprocess.run(command, check=True, env=environment, cwd=ROOT)
        return json.loads(result_path.read_text())


def _is_supported(config: Configuration) -> bool:
    isa = config.isa or _runtime.isas()[0]
    return isa in _runtime.isas() and (config.precision != "bf16" or _runtime.has_bf16(isa))


def main() -> None:
    configs = {config.name: config for config in CONFIGURATIONS}
    parser = argparse.ArgumentParser("python -m bench.speed", description="Time a guided step.")
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(configs)}")
    parser.add_argument("--quick", action="store_true", help="three configurations, for tuning")
    parser.add_argument(
        "--baselines", nargs="+", choices=BASELINES, default=BASELINES, help="by default all"
    )
    parser.add_argument(
        "--warm", action="store_true", help="only fill the caches of models and torch.compile"
    )
    parser.add_argument("--output", type=Path, default=BUILD_DIRECTORY / "speed")
    options = parser.parse_args()
    if unknown_names := set(options.names) - configs.keys():
        parser.error(f"unknown configuration: {', '.join(sorted(unknown_names))}")
    if set(options.baselines) == {"rewritten"}:
        parser.error("--baselines is rewritten alone; expected onnxruntime or openvino as well")

    results = {}
    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.names or configs:
        config = dataclasses.replace(configs[name], baselines=options.baselines)
        if options.quick and not config.is_quick:
            continue
        if not _is_supported(config):
            print(f"{name}: skipped, this processor cannot run it", file=sys.stderr)
            continue
        print(name, file=sys.stderr, flush=True)
        result = _run_subprocess(config, "warm" if options.warm else "time")
        if not options.warm:
            results[name] = dataclasses.asdict(config) | result
            with write_atomically(options.output / "speed.json") as temporary_path:
                temporary_path.write_text(json.dumps(results, indent=1))
    if results:
        print(format_results(results))
        plot_results(results, options.output / "speed.png")


if __name__ == "__main__":
    main()
