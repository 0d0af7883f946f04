"""Flow problems on rectangular grids, for tests of the flow solver."""

import itertools

import numpy as np
from msgspec.structs import replace

from ldps_engine.model import flow


def build_constant(value):
    value = np.asarray(value, float)
    return flow.Scaled(value, np.zeros((*value.shape, 0), np.int32))


def build_grid(shape, spacing=100.0, top=10.0, thickness=10.0, is_convertible=False, head=None):
    """Return the nodes and connections of (layers, rows, columns) cells. ln K of cell i is θ[i]."""
    cells = np.arange(np.prod(shape)).reshape(shape)
    size = cells.size
    tops = top - thickness * (cells.ravel() // cells[0].size)
    nodes = flow.Nodes(
        top=tops,
        bottom=tops - thickness,
        area=np.full(size, spacing**2),
        is_convertible=np.full(size, int(is_convertible)),
        initial_head=build_constant(np.full(size, top if head is None else head)),
        k11=flow.Scaled(np.ones(size), cells.reshape(-1, 1)),
    )
    first = [np.delete(cells, -1, axis).ravel() for axis in range(3)]
    second = [np.delete(cells, 0, axis).ravel() for axis in range(3)]
    axis = np.repeat(range(3), [len(item) for item in first])
    length = np.where(axis == 0, thickness, spacing) / 2
    connections = flow.Connections(
        np.concatenate(first),
        np.concatenate(second),
        kind=np.minimum(axis, 1),
        first_length=length,
        second_length=length,
        width=np.where(axis == 0, spacing**2, spacing),
        k22_weight=np.column_stack([axis == 1] * 2).astype(float),
    )
    return nodes, connections


def build_boundary(kind, nodes, step_count=1, **columns):
    """Return a boundary that is the same in all steps."""
    nodes = np.atleast_1d(nodes)
    shape = 1, len(nodes)
    columns = {name: build_constant(np.broadcast_to(v, shape)) for name, v in columns.items()}
    return flow.Boundary(kind, nodes, np.zeros(step_count, int), np.ones(shape, int), columns)


def build_problem(simulation, reads=("head",), theta_size=None):
    """Return a problem whose state has, for each of `reads`, all its values in every step.

    An item of `reads` is a quantity, or a quantity and the index of its boundary.
    """
    node_count, steps = len(simulation.nodes.top), np.arange(len(simulation.step_length))
    readouts, offset = [], 0
    for item in reads:
        quantity, boundary = (item, 0) if isinstance(item, str) else item
        count = len(simulation.connections.first) if quantity == "connection_flow" else node_count
        if not isinstance(item, str):
            count = len(simulation.boundaries[boundary].node)
        terms, offsets = np.arange(count), offset + count * steps
        readouts.append(
            flow.Readout(0, quantity, steps, offsets, terms, terms, np.ones(count), boundary)
        )
        offset += count * len(steps)
    return flow.FlowProblem(
        theta_size or node_count, node_count, "ln", offset, (simulation,), tuple(readouts)
    )


class RandomProblem:
    """A simulation with every kind of term, in which each input has a parameter of its own.

    Attributes:
        parameters: The index in θ of each input's parameter.
    """

    def __init__(
        self,
        seed,
        formulation="newton",
        averaging="harmonic",
        step_length=(0.0, 20.0, 20.0),
        shape=(2, 4, 5),
        has_stream=True,
    ):
        """`formulation` is "linear", "confined", "standard" or "newton"."""
        self.rng = rng = np.random.default_rng(seed)
        self.step_count = len(step_length)
        self.node_count = size = int(np.prod(shape))
        self.parameters = {}
        is_convertible = formulation in ("standard", "newton")
        nodes, connections = build_grid(shape, top=20.0, is_convertible=is_convertible)
        surface = np.arange(size // shape[0])
        self.cells = itertools.cycle(rng.permutation(surface))
        nodes = replace(
            nodes,
            top=nodes.top + rng.uniform(0, 2, size),
            bottom=nodes.bottom - rng.uniform(0, 2, size),
            initial_head=self.add_parameter("strt", rng.uniform(16, 17, size)),
            k11=self.add_parameter("k11", np.full(size, 10.0), is_field=True),
            k22=self.add_parameter("k22", rng.uniform(5, 20, size), is_field=True),
            k33=self.add_parameter("k33", rng.uniform(0.1, 1, size), is_field=True),
        )
        count = len(connections.first)
        connections = replace(
            connections,
            kind=connections.kind * rng.integers(1, 3, count),
            first_length=connections.first_length * rng.uniform(0.5, 1.5, count),
            k22_weight=rng.choice([0, 0.3, 1], (count, 2)),
        )
        storage = flow.Storage(
            is_convertible=np.full(size, int(formulation != "linear")),
            specific_storage=self.add_parameter("ss", rng.uniform(1e-4, 1e-3, size)),
            specific_yield=self.add_parameter("sy", rng.uniform(0.05, 0.2, size)),
            is_coefficient=seed % 2 == 1,
            is_confined_only=seed % 3 == 1,
        )
        characteristic = rng.choice([-0.5, 0.05, 0.3], (2, 8))
        barriers = flow.Barriers(
            rng.integers(count, size=8),
            *self.draw_schedule(8),
            self.add_parameter("hfb", characteristic),
        )
        boundaries = [
            self.draw_boundary("chd", 3, head=(15, 17)),
            self.draw_boundary("ghb", 4, head=(15, 18), conductance=(20, 90)),
            self.draw_boundary("rch", 15, rate=(1e-4, 2e-3)),
            self.draw_boundary("wel", 3, rate=(-60, 10)),
        ]
        if formulation != "linear":
            boundaries[-1] = replace(boundaries[-1], flow_reduction=0.9)
            boundaries += self.draw_nonlinear_boundaries(has_stream)
        simulation = flow.Simulation(
            nodes,
            connections,
            np.array(step_length),
            tuple(boundaries),
            storage,
            barriers,
            is_newton=formulation == "newton",
            averaging=averaging,
        )
        reads = ["head", "connection_flow", *(("boundary_flow", i) for i in range(len(boundaries)))]
        if boundaries[-1].kind == "sfr":
            reads += [(name, len(boundaries) - 1) for name in ("reach_inflow", "reach_outflow")]
        self.problem = build_problem(simulation, reads, size + len(self.parameters))

    def draw_theta(self, count, std=0.5):
        theta = self.rng.normal(0, 0.005, (count, self.problem.theta_size))
        theta[:, : self.node_count] *= std / 0.005
        return theta

    def add_parameter(self, name, value, is_field=False):
        self.parameters[name] = self.node_count + len(self.parameters)
        cells = np.arange(value.size) if is_field else np.full(value.shape, -1)
        indices = np.stack([cells, np.full(value.shape, self.parameters[name])], axis=-1)
        return flow.Scaled(value, indices)

    def draw_schedule(self, entry_count):
        is_active = self.rng.random((2, entry_count)) < 0.8
        is_active[:, 0] = True
        return np.arange(self.step_count) // 2 % 2, is_active.astype(int)

    def draw_boundary(self, kind, entry_count, **ranges):
        nodes = np.array([next(self.cells) for _ in range(entry_count)])
        columns = {
            name: self.add_parameter(f"{kind}.{name}", self.rng.uniform(*limits, (2, entry_count)))
            for name, limits in ranges.items()
        }
        return flow.Boundary(kind, nodes, *self.draw_schedule(entry_count), columns)

    def draw_nonlinear_boundaries(self, has_stream):
        boundaries = [
            self.draw_boundary("riv", 6, stage=(18, 19), conductance=(10, 50), bottom=(15, 18)),
            self.draw_boundary("drn", 8, elevation=(14, 18), conductance=(10, 50), depth=(-3, 3)),
            self.draw_boundary(
                "evt",
                12,
                surface=(15, 21),
                rate=(1e-4, 1e-3),
                depth=(3, 5),
                depth_fraction_0=(0.3, 0.6),
                rate_fraction_0=(0.2, 0.8),
            ),
        ]
        if not has_stream:
            return boundaries
        stream = self.draw_boundary(
            "sfr",
            7,
            length=(50, 100),
            width=(2, 5),
            slope=(1e-4, 1e-3),
            top=(15, 19),
            bed_thickness=(0.5, 1),
            bed_conductivity=(0.05, 0.2),
            roughness=(3e-7, 5e-7),
            inflow=(0, 40),
            runoff=(0, 20),
        )
        stream.node[3] = -1
        upstream, downstream = np.array([[6, 1, 2, 2, 3, 4, 5], [2, 2, 3, 4, 5, 5, 0]])
        routing = flow.Routing(upstream, downstream, np.array([1, 1, 0.3, 0.7, 1, 1, 1]))
        return [*boundaries, replace(stream, routing=routing)]


def build_hill_problem(is_newton, quantity):
    """Return three layers with recharge. The top one is dry if ln K is near 1."""
    nodes, connections = build_grid((3, 3, 8), top=30.0, is_convertible=True)
    boundaries = (
        build_boundary("chd", [48, 56, 64], head=9),
        build_boundary("rch", range(24), rate=5e-4),
    )
    simulation = flow.Simulation(nodes, connections, np.zeros(1), boundaries, is_newton=is_newton)
    return build_problem(simulation, [quantity, ("boundary_flow", 0)])
