"""A groundwater flow problem as data, which the runtime's flow solver solves in place of a network.

Nodes are the active cells. Lengths and times have the simulation's units. The equations are those
of MODFLOW 6 (docs/explanation/flow.md).
"""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Integers = NDArray[np.int32]

BoundaryKind = Literal["chd", "wel", "rch", "riv", "ghb", "drn", "evt", "sfr"]
Quantity = Literal[
    "head", "water_table", "connection_flow", "boundary_flow", "reach_inflow", "reach_outflow"
]


class Scaled(Struct, frozen=True):
    """Inputs that depend on θ: value[i] · Π_j factor(θ[theta_index[i, j]]).

    The factor of an entry of the field is K, by `FlowProblem.transform`. That of any later entry is
    its exponential, and that of the index −1 is 1.
    """

    value: Reals  # any shape
    theta_index: Integers  # (*value.shape, m), where m may be 0


class Nodes(Struct, frozen=True):
    """Arrays of shape (nodes,)."""

    top: Reals
    bottom: Reals
    area: Reals
    is_convertible: Integers  # its saturated thickness follows its head
    initial_head: Scaled
    k11: Scaled
    k22: Scaled | None = None  # None if it equals k11
    k33: Scaled | None = None  # None if it equals k11


class Connections(Struct, frozen=True):
    """Each connected pair of nodes once, as arrays of shape (connections,)."""

    first: Integers
    second: Integers  # greater than `first`
    kind: Integers  # IHC: 0 vertical, with `first` above; 1 horizontal; 2 vertically staggered
    first_length: Reals  # from the node to the shared face
    second_length: Reals
    width: Reals  # of a horizontal connection's face; the area of a vertical one's
    # (connections, 2): sin² of the angle from the axis of k11 to the face's normal, in `first` and
    # in `second`. Read only if there is a k22.
    k22_weight: Reals | None = None


class Storage(Struct, frozen=True):
    """Arrays of shape (nodes,)."""

    is_convertible: Integers
    specific_storage: Scaled
    specific_yield: Scaled
    is_coefficient: bool = False  # `specific_storage` includes the thickness
    is_confined_only: bool = False  # SS_CONFINED_ONLY


class Routing(Struct, frozen=True):
    """The links between the entries of an sfr boundary, as arrays of shape (links,). No cycles."""

    upstream: Integers
    downstream: Integers
    fraction: Reals  # of the outflow of `upstream`


class Boundary(Struct, frozen=True):
    """One package. Its entries are the same in all steps, and inactive in those that lack them.

    `columns` holds arrays (rows, entries), with auxiliary multipliers applied:

        chd: head                     wel: rate (volume per time)
        rch: rate (length per time)   riv: stage, conductance, bottom
        ghb: head, conductance        drn: elevation, conductance; optionally depth
        evt: surface, rate (length per time), depth; and for each segment i but the last, from 0,
             depth_fraction_i and rate_fraction_i
        sfr: length, width, slope, top, bed_thickness, bed_conductivity, roughness (divided by the
             unit conversion), inflow (volume per time); optionally runoff (the same, with rainfall)
    """

    kind: BoundaryKind
    node: Integers  # (entries,); −1 for a reach with no cell
    step_row: Integers  # (steps,): the row that applies in each step
    is_active: Integers  # (rows, entries)
    columns: dict[str, Scaled]
    flow_reduction: float = 0  # AUTO_FLOW_REDUCE of wel, as a fraction of the thickness
    is_fixed_cell: bool = False  # otherwise rch and evt pass from a removed cell to the one below
    routing: Routing | None = None  # of sfr


class Barriers(Struct, frozen=True):
    """HFB, arranged as a `Boundary` is. A negative characteristic multiplies the conductance."""

    connection: Integers  # (entries,)
    step_row: Integers  # (steps,)
    is_active: Integers  # (rows, entries)
    characteristic: Scaled  # (rows, entries)


class Simulation(Struct, frozen=True):
    """One simulation, up to the last step that an output reads."""

    nodes: Nodes
    connections: Connections
    step_length: Reals  # (steps,); 0 in a steady step
    boundaries: tuple[Boundary, ...]
    storage: Storage | None = None
    barriers: Barriers | None = None
    is_newton: bool = False  # the NEWTON formulation, with upstream weighting
    averaging: Literal["harmonic", "logarithmic", "amt-lmk", "amt-hmk"] = "harmonic"


class Readout(Struct, frozen=True):
    """Adds values of one simulation to the state.

    For each time t and term i, state[state_offset[t] + target[i]] += weight[i] · v[source[i]].
    v holds `quantity` at the end of step[t], and step −1 gives the initial heads. The quantities:

        head             of each node. A sample is dry if this reads a dry cell.
        water_table      the same, but a dry cell has the highest such value of the cells below it.
                         A sample is dry if one of the lowest cells is.
        connection_flow  into `first`, through each connection
        boundary_flow    into the aquifer, from each entry of `boundary`
        reach_inflow     into each reach of `boundary`, from those upstream
        reach_outflow    from the downstream end of each reach of `boundary`
    """

    simulation: int
    quantity: Quantity
    step: Integers  # (times,)
    state_offset: Integers  # (times,)
    source: Integers  # (terms,)
    target: Integers  # (terms,)
    weight: Reals  # (terms,)
    boundary: int = 0


class FlowProblem(Struct, frozen=True):
    """The map from θ to a state. Values of the state that no readout targets are 0."""

    theta_size: int
    field_size: int  # the leading entries of θ
    transform: Literal["linear", "ln", "log10"]
    state_size: int
    simulations: tuple[Simulation, ...]
    readouts: tuple[Readout, ...]

    def to_bytes(self) -> bytes:
        """Return MessagePack, in which an array is a map of its `dtype`, `shape` and `data`."""
        return msgspec.msgpack.encode(self, enc_hook=_encode_array)


def _encode_array(array: Any) -> dict[str, Any]:
    dtype = "<f8" if np.issubdtype(array.dtype, np.floating) else "<i4"
    return {"dtype": dtype, "shape": array.shape, "data": np.asarray(array, dtype).tobytes()}
