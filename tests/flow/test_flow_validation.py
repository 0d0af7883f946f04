"""The flow solver rejects corrupt problems and bad arguments."""

import re

import msgspec
import numpy as np
import pytest

from ldps_engine import InputError, ModelError
from ldps_engine.flow_solver import FlowSolver
from support.flow_problems import RandomProblem

PROBLEM = RandomProblem(0, shape=(2, 3, 6), step_length=(0.0, 5)).problem
DATA = PROBLEM.to_bytes()


def edit_problem(path, value):
    """Return the problem's bytes with `value` at `path`, or first in the array there."""
    root = parent = msgspec.msgpack.decode(DATA)
    *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in keys:
        parent = parent[key]
    if isinstance(parent[last], dict) and "dtype" in parent[last] and value is not None:
        array = np.frombuffer(parent[last]["data"], parent[last]["dtype"]).copy()
        array[0] = value
        parent[last]["data"] = array.tobytes()
    else:
        parent[last] = value
    return msgspec.msgpack.encode(root)


def list_paths(value, prefix=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{prefix}{key}"
            yield from list_paths(item, f"{prefix}{key}.")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("theta_size", 2**40, "theta_size` is not an integer from 1"),
        ("state_size", 10, "holds 10; expected 0 to 9"),
        ("transform", "exp", "is not one of: linear, ln, log10"),
        ("simulations", [], "simulations` is empty"),
        ("simulations.0.nodes.top", np.nan, "nodes.top` holds nan"),
        ("simulations.0.nodes.bottom", 100, "`top` that is not above its `bottom`"),
        ("simulations.0.nodes.area.shape", [35], "has shape (35); expected (36)"),
        ("simulations.0.nodes.area.data", b"", "data that does not match its shape"),
        ("simulations.0.nodes.k11.value", 0, "k11.value` holds 0"),
        ("simulations.0.nodes.k11.theta_index", 999, "holds 999; expected -1 to"),
        ("simulations.0.connections.second", 36, "holds 36; expected 0 to 35"),
        ("simulations.0.connections.second", 0, "not less than its `second`"),
        ("simulations.0.connections.first.dtype", "<f8", "is not of dtype <i4"),
        ("simulations.0.step_length", -1, "step_length` holds -1"),
        ("simulations.0.boundaries.0.node", -1, "node` holds -1"),
        ("simulations.0.boundaries.0.step_row", 2, "holds 2; expected 0 to 1"),
        ("simulations.0.boundaries.0.kind", "ghb", "must be exactly: conductance, head"),
        ("simulations.0.boundaries.7.routing.upstream", 0, "`routing` has a cycle"),
        ("simulations.0.barriers.connection", 9999, "connection` holds 9999"),
        ("readouts.0.state_offset", PROBLEM.state_size - 1, "state_offset` holds"),
        ("readouts.1.step", -1, "step` holds -1"),
        ("readouts.2.quantity", "reach_inflow", "is not of kind sfr"),
    ],
)
def test_the_message_names_the_invalid_value(path, value, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        FlowSolver(edit_problem(path, value))


@pytest.mark.parametrize(
    "data",
    [b"", b"\xc1", DATA[:-1], DATA + b"\0", b"\x91" * 10**6 + b"\0", b"\xdd\xff\xff\xff\xff"],
    ids=["empty", "reserved", "truncated", "extended", "nested", "long"],
)
def test_malformed_data_is_rejected(data):
    with pytest.raises(ModelError, match="the flow problem is invalid"):
        FlowSolver(data)


def test_random_corruption_is_rejected_or_gives_finite_results():
    rng, paths = np.random.default_rng(0), list(list_paths(msgspec.msgpack.decode(DATA)))
    variants = [
        edit_problem(path, [None, -2, -1, 0, 1, 3, 2**31 - 1][rng.integers(7)])
        for path in rng.choice(paths, 150)
    ]
    for _ in range(150):
        data = np.frombuffer(DATA, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        variants.append(data.tobytes())
    accepted_count = 0
    for data in variants:
        try:
            solver = FlowSolver(data, threads=1)
        except ModelError:
            continue
        accepted_count += 1
        solution = solver.solve(np.zeros((1, solver.theta_size)))
        assert np.isfinite(solution.jvp(solution.vjp(solution.states))).all()
    assert 20 < accepted_count < 200


def test_a_problem_beyond_the_memory_limit_is_rejected():
    root = msgspec.msgpack.decode(DATA) | {"state_size": 2**27, "theta_size": 2**27}
    with pytest.raises(ModelError, match="the limit is 2 GiB"):
        FlowSolver(msgspec.msgpack.encode(root))


def test_arguments_are_validated():
    solver = FlowSolver(DATA)
    with pytest.raises(InputError, match=r"`theta` has shape \(3,\); expected \(n, "):
        solver.solve(np.zeros(3))
    solution = solver.solve(np.zeros((2, solver.theta_size)))
    with pytest.raises(InputError, match=r"`cotangents` has shape .* expected \(2, "):
        solution.vjp(solution.states[:1])
    with pytest.raises(InputError, match="`tangents` has shape"):
        solution.jvp(solution.states)
    with pytest.raises(InputError, match="precision"):
        FlowSolver(DATA, precision="fp16")
