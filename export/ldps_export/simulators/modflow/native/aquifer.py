"""The nodes, connections and storage of a flow model."""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ldps_engine.model.flow import Connections, Nodes, Scaled, Storage

from ...base import Array
from .library import MODEL, Memory
from .source import FlowSource
from .support import reject_feature

Indices = NDArray[np.int64]
Averaging = Literal["harmonic", "logarithmic", "amt-lmk", "amt-hmk"]

_AVERAGING: tuple[Averaging, ...] = "harmonic", "logarithmic", "amt-lmk", "amt-hmk"  # by ICELLAVG
_VARIABLES = {
    "DIS": "NODEUSER TOP BOT AREA",
    "CON": "IA JA JAS IHC CL1 CL2 HWVA ANGLEX",
    "IC": "STRT",
    "NPF": "ICELLTYPE ICELLAVG K22 K33 ANGLE1 IANGLE1 IANGLE2 IANGLE3",
    "STO": "ICONVERT SS SY ISTOR_COEF ICONF_SS",
}
AQUIFER_ADDRESSES = [
    f"{MODEL}/{package}/{name}" for package, names in _VARIABLES.items() for name in names.split()
]


class Aquifer:
    """Nodes are the active cells, from 0. Cells are flat indices in MODFLOW's order."""

    def __init__(self, source: FlowSource, memory: Memory) -> None:
        self.source, self.memory = source, memory
        shape = source.model.shape
        self.cell_count, self.node_count = math.prod(shape), len(self._read("DIS/TOP"))
        is_reduced = self.node_count < self.cell_count  # otherwise NODEUSER is not filled
        self.cells: Indices = np.arange(self.cell_count)
        # The index of each node in a field, whose rows start in the south.
        self.field_indices: Indices = self.cells.reshape(shape)[:, ::-1].ravel()
        if is_reduced:
            self.cells = self._read("DIS/NODEUSER") - np.int64(1)
            self.field_indices = self.field_indices[self.cells]

        # MODFLOW's matrix has both directions of a connection. JAS numbers its upper triangle.
        rows = np.repeat(np.arange(self.node_count), np.diff(self._read("CON/IA")))
        columns = self._read("CON/JA") - np.int64(1)
        is_upper = columns > rows
        order = np.argsort(self._read("CON/JAS")[is_upper])
        self._first, self._second = rows[is_upper][order], columns[is_upper][order]

    def find_node(self, cell_id: tuple[str, ...]) -> int:
        """Return the node of the active cell whose CELLID starts `cell_id`."""
        model = self.source.model
        cell = model.parse_cell_id(" ".join(cell_id[: len(model.cell_id_shape)]).encode())
        return int(np.searchsorted(self.cells, cell))

    def find_connections(self, nodes: NDArray[np.integer], others: NDArray[np.integer]) -> Indices:
        """Return the connection between each of `nodes` and its neighbour in `others`."""
        keys, order = self._sorted_connections
        lower, higher = np.sort(np.array([nodes, others], np.int64), axis=0)
        return order[np.searchsorted(keys, lower * self.node_count + higher)]

    def get_averaging(self) -> Averaging:
        return _AVERAGING[int(self._read("NPF/ICELLAVG")[0])]

    def build_nodes(self, k_unit_factor: float) -> Nodes:
        """`k_unit_factor` converts the field's units of K to the simulation's."""
        for name in ("ANGLE2", "ANGLE3"):
            if self._read(f"NPF/I{name}")[0]:
                raise reject_feature(f"the array {name} of NPF")
        if self.source.list_scales(self.source.list_packages("npf")[0], "angle1"):
            raise reject_feature("a parameter on ANGLE1 of NPF")
        k_indices = self.field_indices[:, None]

        def build_anisotropy(name: str) -> Scaled | None:
            ratio = self._read_scaled("npf", name)  # since K is 1
            if not ratio.theta_index.size and (ratio.value == 1).all():
                return None
            return Scaled(ratio.value * k_unit_factor, np.hstack([k_indices, ratio.theta_index]))

        return Nodes(
            top=self._read("DIS/TOP"),
            bottom=self._read("DIS/BOT"),
            area=self._read("DIS/AREA"),
            is_convertible=(self._read("NPF/ICELLTYPE") != 0).astype(np.int32),
            initial_head=self._read_scaled("ic", "strt"),
            k11=Scaled(np.full(self.node_count, float(k_unit_factor)), k_indices.astype(np.int32)),
            k22=build_anisotropy("k22"),
            k33=build_anisotropy("k33"),
        )

    def build_connections(self, has_k22: bool) -> Connections:
        first, second, kind = self._first, self._second, self._read("CON/IHC")
        # NPF ignores CL12 of vertical connections.
        half_thickness = (self._read("DIS/TOP") - self._read("DIS/BOT")) / 2
        return Connections(
            first=first.astype(np.int32),
            second=second.astype(np.int32),
            kind=kind,
            first_length=np.where(kind, self._read("CON/CL1"), half_thickness[first]),
            second_length=np.where(kind, self._read("CON/CL2"), half_thickness[second]),
            width=self._read("CON/HWVA"),
            k22_weight=np.column_stack([*map(self._compute_k22_weights, (first, second))])
            if has_k22
            else None,
        )

    def build_storage(self) -> Storage:
        return Storage(
            is_convertible=(self._read("STO/ICONVERT") != 0).astype(np.int32),
            specific_storage=self._read_scaled("sto", "ss"),
            specific_yield=self._read_scaled("sto", "sy"),
            is_coefficient=bool(self._read("STO/ISTOR_COEF")[0]),
            is_confined_only=bool(self._read("STO/ICONF_SS")[0]),
        )

    @cached_property
    def _sorted_connections(self) -> tuple[Indices, Indices]:
        keys = self._first * self.node_count + self._second
        order = np.argsort(keys)
        return keys[order], order

    def _compute_k22_weights(self, nodes: Indices) -> Array:
        """Return sin² of the angle from K's axis in `nodes` to each connection's normal."""
        angles = self._read("CON/ANGLEX")  # in radians, as ANGLE1 is
        if self._read("NPF/IANGLE1")[0]:
            angles = angles - self._read("NPF/ANGLE1")[nodes]
        # Rounded, so that the faces of a rectangular grid have exactly 0 or 1.
        return np.where(self._read("CON/IHC"), (np.sin(angles) ** 2).round(15), 0.0)

    def _read(self, name: str) -> NDArray[Any]:
        return self.memory.get_array(f"{MODEL}/{name}")

    def _read_scaled(self, package_type: str, variable: str) -> Scaled:
        [package] = self.source.list_packages(package_type)
        scales = self.source.list_scales(package, variable)
        values = self._read(f"{package_type}/{variable}".upper())
        return self.source.apply_scales(values, scales, self.cells)
