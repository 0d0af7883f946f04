"""Fuzzes the plan reader, and the execution of accepted plans, under the sanitizers. Needs Clang.

python tests/c_api/fuzz/run.py [SECONDS]
"""

import dataclasses
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

FUZZ_DIRECTORY = Path(__file__).resolve().parent
BUILD_DIRECTORY = FUZZ_DIRECTORY.parents[2] / "build" / "fuzz"
MAX_PLAN_BYTES = 2**15


def generate_seed_plans() -> Iterator[bytes]:
    """Yield plans of full models, the compiler's cases, and random graphs for every kernel."""
    sys.path += [str(FUZZ_DIRECTORY.parent), str(FUZZ_DIRECTORY.parents[1])]
    import numpy as np

    from c_api.joint_plans import JOINT_GRIDS, build_joint_plan
    from c_api.layered_model import build_layered_model
    from ldps_engine import Engine
    from ldps_engine.compiler.autodiff.tangents import add_jvp
    from ldps_engine.compiler.driver import compile_network
    from support.native_network import write_network_plan
    from support.operator_parity import import_case
    from support.random_networks import build_random_network
    from support.torch_cases import CASES

    model = build_layered_model()
    arrays_without_checks = {
        name: array for name, array in model.arrays.items() if not name.startswith("check_")
    }
    for variant in (model, dataclasses.replace(model, arrays=arrays_without_checks)):
        yield Engine(variant, "cpu").plan()
    yield from map(build_joint_plan, JOINT_GRIDS.values())
    for case in CASES:
        yield write_network_plan(
            add_jvp(compile_network(import_case(case.name, case.exporters[-1])))
        )
    for seed in range(300):
        yield write_network_plan(build_random_network(np.random.default_rng(seed)))


def main(seconds: str = "600") -> None:
    configure_arguments = (
        "-S",
        FUZZ_DIRECTORY,
        "-B",
        BUILD_DIRECTORY,
        "-G",
        "Ninja",
        "-DCMAKE_CXX_COMPILER=clang++",
    )
    prefix_path_option = f"-DCMAKE_PREFIX_PATH={sysconfig.get_path('purelib')}"
    subprocess.run(["cmake", *configure_arguments, prefix_path_option], check=True)
    subprocess.run(["cmake", "--build", BUILD_DIRECTORY], check=True)
    corpus_directory = BUILD_DIRECTORY / "corpus"
    if not corpus_directory.exists():
        plans = [plan[:-8] for plan in generate_seed_plans() if len(plan) <= MAX_PLAN_BYTES]
        corpus_directory.mkdir()
        for i, plan in enumerate(plans):
            (corpus_directory / f"seed-{i}").write_bytes(plan)
    limits = f"-max_total_time={seconds}", f"-max_len={MAX_PLAN_BYTES}", "-timeout=120"
    # A low mutation depth, since a plan is rarely valid after several mutations.
    sys.exit(
        subprocess.call(
            ["./fuzz_plan", corpus_directory, *limits, "-mutate_depth=2"], cwd=BUILD_DIRECTORY
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
