"""The host's calls to the CUDA runtime, as counted by the emulator."""

import gc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gpus import build_network, count_runtime_calls, get_counters, load_runtime, needs_emulator

from ldps_engine import DeviceError, Engine, Observations
from ldps_engine.compiler.ir import build
from support.backend_parity import compute_relative_error

pytestmark = needs_emulator


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
def test_a_repeated_inversion_only_replays_graphs(model, wells, sampler):
    invert = partial(Engine(model, "cuda").invert, wells, 1, sampler=sampler, steps=6, check=False)
    invert(seed=0)
    second_run_counts = count_runtime_calls(partial(invert, seed=1))
    for name in ("launches", "graphs", "allocations"):
        assert second_run_counts[name] == 0, name
    assert second_run_counts["graph_launches"] >= 6


def test_a_default_inversion_of_new_data_allocates_nothing_and_builds_no_graph(model, wells):
    engine = Engine(replace(model, arrays=model.arrays | {"gaussian_families": np.array(True)}))

    def count_calls(row_count):
        columns = wells.x[:row_count], wells.y[:row_count], wells.value[:row_count]
        new_wells = Observations(*columns, sigma=0.1)
        return count_runtime_calls(partial(engine.invert, new_wells, 4))

    first_counts, later_counts = count_calls(7), count_calls(6)
    print(f"first inversion: {first_counts}\nlater inversion: {later_counts}")
    assert first_counts["allocations"] > 0 and first_counts["graphs"] > 0
    assert [later_counts[name] for name in ("launches", "graphs", "allocations")] == [0, 0, 0]
    assert later_counts["waits"] < 60


def test_a_step_does_not_synchronize_and_fuses_its_vector_operations(model, wells):
    engine = Engine(model, "cuda")
    invert = partial(engine.invert, wells, 2, sampler="ldps", check=False)
    _, three_step_counts, four_step_counts = (
        count_runtime_calls(partial(invert, steps=steps)) for steps in (3, 3, 4)
    )
    assert four_step_counts["waits"] == three_step_counts["waits"]
    assert four_step_counts["graph_launches"] == three_step_counts["graph_launches"] + 1
    network_kernel_count = sum(name != "vector operations" for name, *_ in engine.profile(wells, 1))
    assert four_step_counts["kernels"] - three_step_counts["kernels"] <= network_kernel_count + 6


def test_ensembles_are_chunked_to_fit_memory():
    # Each sample has 1 MiB of input and 1 MiB of output.
    runtime = load_runtime(build_network((2**18,), partial(build.apply_op, "neg")), device=1)
    x = np.random.default_rng(0).standard_normal((17, 2**18), np.float32)
    results = []
    counts = count_runtime_calls(lambda: results.append(runtime.forward("denoiser", x, 0)))
    assert counts["kernels"] == 3
    np.testing.assert_array_equal(results[0], -x)
    with pytest.raises(DeviceError, match="cudaMalloc failed: out of memory"):
        runtime.open(300).forward("denoiser", x[:1], 0)


def test_an_old_gpu_is_rejected(model):
    with pytest.raises(DeviceError, match=r"T4 is older than compute capability 8\.0"):
        Engine(model, "cuda", device=2)


def test_every_failed_call_is_reported_and_leaks_nothing():
    matrix = build.make_constant(np.eye(3, dtype=np.float32))
    network = build_network((1, 3), lambda x: build.make_einsum("mk,kn->mn", x, matrix))
    x = np.ones((1, 3))

    def run_forward_passes():
        stream = load_runtime(network).open(1)
        for _ in range(3):
            assert compute_relative_error(stream.forward("denoiser", x, 0), x) == 0

    gc.collect()
    counters = get_counters()
    initial_bytes = counters.bytes_held
    call_count = count_runtime_calls(run_forward_passes)["calls"]
    for call_number in range(1, call_count):  # the last call synchronizes in a destructor
        counters.fail_at = counters.calls + call_number
        with pytest.raises(DeviceError, match=r"cuda\w+ failed: unknown error"):
            run_forward_passes()
    gc.collect()
    assert counters.bytes_held == initial_bytes
