"""Small random DIS, DISV and DISU packages, for `random_simulations`."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

Cell = tuple[int, int, int]  # layer, row and column, from 0

DRY_COLUMN = 3  # with `has_dry_cells`, the top layer is dry from this column on


def format_block(header: str, *lines: str) -> str:
    return "\n".join([f"begin {header}", *lines, f"end {header.split()[0]}", ""])


def format_array(name: str, values: ArrayLike) -> str:
    """Return an array of one record, with a value on each line."""
    return "\n".join([name, "internal", *map(str, np.ravel(values))])


class RandomGrid:
    """Layers of quadrilaterals, whose water table is about 20 m above `datum`."""

    def __init__(self, grid_type: str, rng: np.random.Generator) -> None:
        self.type, self._rng = grid_type, rng
        self.shape = layers, rows, columns = tuple(rng.integers((1, 4, 5), (4, 6, 8)).tolist())
        self.datum = rng.choice([0, 1500])
        self.has_dry_cells = layers > 1 and rng.random() < 0.4
        levels = np.array([40, 8, -5, -20])[: layers + 1, None, None]
        self.surfaces = self.datum + levels + rng.uniform(-2, 2, (layers + 1, rows, columns))
        if self.has_dry_cells:
            self.surfaces[1, :, DRY_COLUMN:] += 22
        self.widths, self.heights = rng.uniform(40, 120, columns), rng.uniform(40, 120, rows)
        self.idomain = np.ones(self.shape, int)
        self.idomain[rng.integers(layers) * (not self.has_dry_cells), -1, -1] = rng.integers(2)
        if layers == 3 and grid_type != "disu":
            self.idomain[1, 0, rng.integers(DRY_COLUMN)] = -1
        self.cells: list[Cell] = list(map(tuple, np.argwhere(self.idomain > 0).tolist()))
        self.zones = rng.integers(1, 3, self.shape)
        self.zones[:, -1, -1] = 0

    def is_wet(self, cell: Cell) -> bool:
        return not (self.has_dry_cells and cell[0] == 0 and cell[2] >= DRY_COLUMN)

    def format_id(self, cell: Cell) -> str:
        node = int(np.ravel_multi_index(cell, self.shape))
        indices = {"dis": cell, "disv": divmod(node, self.idomain[0].size), "disu": (node,)}
        return " ".join(str(index + 1) for index in indices[self.type])

    def format_package(self) -> str:
        formatters = {"dis": self._format_dis, "disv": self._format_disv, "disu": self._format_disu}
        return format_block("options", "length_units meters") + formatters[self.type]()

    def _format_layers(self) -> list[str]:
        arrays = {"top": self.surfaces[0], "botm": self.surfaces[1:], "idomain": self.idomain}
        return [format_array(name, values) for name, values in arrays.items()]

    def _format_dis(self) -> str:
        sizes = map("{} {}".format, ("nlay", "nrow", "ncol"), self.shape)
        spacings = format_array("delr", self.widths), format_array("delc", self.heights)
        return format_block("dimensions", *sizes) + format_block(
            "griddata", *spacings, *self._format_layers()
        )

    def _format_disv(self) -> str:
        layers, rows, columns = self.shape
        x, y = np.meshgrid(np.r_[0, self.widths.cumsum()], -np.r_[0, self.heights.cumsum()])
        points = np.column_stack([x.ravel(), y.ravel()]) + self._rng.uniform(-9, 9, (x.size, 2))
        cells = []
        for number, (row, column) in enumerate(product(range(rows), range(columns)), 1):
            ring = row * (columns + 1) + column + np.array([0, 1, columns + 2, columns + 1])
            cells.append(" ".join(map(str, [number, *points[ring].mean(axis=0), 4, *(ring + 1)])))
        return (
            format_block("dimensions", f"nlay {layers}", f"ncpl {len(cells)}", f"nvert {x.size}")
            + format_block("griddata", *self._format_layers())
            + format_block("vertices", *(f"{i} {x} {y}" for i, (x, y) in enumerate(points, 1)))
            + format_block("cell2d", *cells)
        )

    def _format_disu(self) -> str:
        """Horizontal connections are vertically staggered in half of the grids."""
        nodes = np.arange(self.idomain.size).reshape(self.shape)
        areas, kind = np.outer(self.heights, self.widths), self._rng.integers(1, 3)
        entries: list[list[tuple[float, ...]]] = []  # JA, IHC, CL12, HWVA and ANGLDEGX
        for (layer, row, column), node in np.ndenumerate(nodes):
            vertical = 0, 3.0, areas[row, column], 0  # NPF ignores this CL12
            along_y = kind, self.heights[row] / 2, self.widths[column]
            along_x = kind, self.widths[column] / 2, self.heights[row]
            neighbors = {
                (layer - 1, row, column): vertical,
                (layer, row - 1, column): (*along_y, 90),
                (layer, row, column - 1): (*along_x, 180),
                (layer, row, column + 1): (*along_x, 0),
                (layer, row + 1, column): (*along_y, 270),
                (layer + 1, row, column): vertical,
            }
            entries.append([(node + 1, 1, 0, 0, 0)])
            for cell, values in neighbors.items():
                if all(0 <= index < size for index, size in zip(cell, self.shape, strict=True)):
                    entries[-1].append((nodes[cell] + 1, *values))
        columns = zip(*(entry for row in entries for entry in row), strict=True)
        arrays = {
            "top": self.surfaces[:-1],
            "bot": self.surfaces[1:],
            "area": np.broadcast_to(areas, self.shape),
            "idomain": self.idomain,
        }
        return (
            format_block("dimensions", f"nodes {nodes.size}", f"nja {sum(map(len, entries))}")
            + format_block("griddata", *map(format_array, arrays, arrays.values()))
            + format_block(
                "connectiondata",
                format_array("iac", list(map(len, entries))),
                *map(format_array, ("ja", "ihc", "cl12", "hwva", "angldegx"), columns),
            )
        )
