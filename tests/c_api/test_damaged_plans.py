"""Plans with a valid checksum and invalid contents. fuzz/run.py searches for more cases."""

import contextlib
import json
import random
import re

import numpy as np
import pytest
from joint_plans import JOINT_GRIDS, build_joint_model

from ldps_engine import Engine, LdpsError, ModelError, Observations, __version__, _runtime
from ldps_engine.sensors import build_native_wells


@pytest.fixture(scope="module")
def plan_sections(layered_plan):
    """The header line, the JSON and the constants, without the checksum."""
    return layered_plan.read_bytes()[:-8].split(b"\n", 2)


def load_runtime(*plan_sections):
    body = b"\n".join(plan_sections)
    plan = body + _runtime.checksum(body).to_bytes(8, "little")
    return _runtime.Runtime(plan, _runtime.create_cpu_backend(_runtime.isas()[0]))


def test_a_version_mismatch_gives_the_rebuild_command(plan_sections):
    header = plan_sections[0].replace(__version__.encode(), b"0.0.1")
    with pytest.raises(ModelError, match=r"made by ldps-engine 0\.0\.1.*ldps compile layered -o"):
        load_runtime(header, *plan_sections[1:])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("alpha_bar", [], "alpha_bar must fall"),
        ("alpha_bar", [0.9] * 21, "a row for each step"),
        ("arrays mask 1", 2**31 - 1, "outside its memory"),
        ("arrays mask 1", 2**64, "out of range"),
        ("arrays latent_basis 2", [[5, 1]], "does not fit the manifest"),
        ("manifest grid nx", 7, "do not fit the manifest"),
        ("manifest grid dx", 0, "out of range"),
        ("manifest outputs", [], "no output"),
        ("networks decoder saved", 1, "outside its memory"),
        ("networks decoder scratch", 2**30, "far more memory"),
        ("networks decoder forward", 3, "damaged"),
        ("networks decoder jvp", 3, "damaged"),
        ("networks decoder jvp 0 stores 0 1 0", "saved", "may only read"),
        ("convolution size", 1, "not that of its source"),
        ("convolution kind", "fft", "unknown kernel"),
        ("convolution x 1", -1, "out of range"),
        ("convolution stride", [0, 1], "out of range"),
        ("convolution pad", [2**31 - 1, 0], "too far out"),
        ("convolution weight 2 4", [2**30, 1], "too large"),
        ("convolution stores", [], "writes nothing"),
        ("convolution stores 0 0", 99, "does not have"),
        ("convolution stores 0 1 0", "constant", "may only read"),
        ("convolution code", [["add", 0]], "wrong number of arguments"),
        ("reduction a 2", [[1, 1]], "not dense and alike"),
    ],
)
def test_an_invalid_field_is_rejected(plan_sections, path, value, message):
    plan = json.loads(plan_sections[1])
    kernels = {kernel["kind"]: kernel for kernel in plan["networks"]["decoder"]["forward"]}
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in path.split())
    container = kernels if parent_keys and parent_keys[0] in kernels else plan
    for key in parent_keys:
        container = container[key]
    container[last_key] = value
    with pytest.raises(ModelError, match=message):
        load_runtime(plan_sections[0], json.dumps(plan).encode(), plan_sections[2])


def test_a_plan_with_any_integer_mutated_is_rejected_or_runs(plan_sections):
    header, plan_json, constants = plan_sections
    rng, load_results = random.Random(0), []
    for number in re.finditer(rb"(?<=[\[,:])-?\d+(?=[\],}])", plan_json):
        value = int(number[0])
        mutated_value = str(
            rng.choice([value - 1, value + 1, -value, 2 * value, 0, 2**20, 2**31 - 1])
        ).encode()
        try:
            runtime = load_runtime(
                header,
                plan_json[: number.start()] + mutated_value + plan_json[number.end() :],
                constants,
            )
        except ModelError:
            load_results.append(False)
            continue
        load_results.append(True)
        stream = runtime.open(1)
        for name, size in (("denoiser", 12), ("decoder", 12), ("surrogate", 48)):
            with contextlib.suppress(LdpsError):
                stream.vjp(name, stream.forward(name, np.ones(size), 19))
                stream.jvp(name, np.ones(size))
    assert len(load_results) > 500 and 0.1 < np.mean(load_results) < 0.6


@pytest.mark.parametrize("grid", JOINT_GRIDS.values(), ids=JOINT_GRIDS)
def test_a_manifest_with_any_number_mutated_is_rejected_or_inverts(grid):
    model = build_joint_model(grid)
    header, plan_json, constants = Engine(model, "cpu").plan()[:-8].split(b"\n", 2)
    plan = json.loads(plan_json)
    manifest_json = json.dumps(plan["manifest"])
    position = {"x": [10, 90, 10], "y": [10, 40, 10]} if grid.has_coordinates else {"cell": 2}
    heads = Observations(
        value=[0, 0, 0], sigma=1, output="head", layer=0, time=[0, 20, 60], bias_sigma=1, **position
    )
    wells, request = build_native_wells(heads, model.manifest), _runtime.Request(1, 0, 0, 2)
    rng, outcomes = random.Random(0), []
    for number in re.finditer(r"(?<=[\[ ])-?\d[\d.e-]*(?=[\],}])", manifest_json):
        value = json.loads(number[0])
        for mutated_value in rng.sample([value - 1, value + 1, -value, 0, 2**31 - 1, 1e-300], 2):
            plan["manifest"] = json.loads(
                f"{manifest_json[: number.start()]}{mutated_value}{manifest_json[number.end() :]}"
            )
            try:
                runtime = load_runtime(header, json.dumps(plan).encode(), constants)
                runtime.invert(wells, request, None, None, lambda runtime=runtime: runtime)
            except LdpsError as error:
                outcomes.append(type(error))
            else:
                outcomes.append(None)
    assert outcomes.count(ModelError) > 30 and outcomes.count(None) > 30
