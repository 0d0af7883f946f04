"""Small random MODFLOW 6 simulations that use every feature of the flow solver.

A seed selects the grid type (seed % 3), the formulation (seed // 3 % 2), and the rest at random.
"""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ldps_engine.model.manifest import Field
from ldps_export.simulators import LoadedSimulator, ModflowSimulator, ParameterSection
from ldps_export.simulators.modflow.outputs import OutputSection

from .random_grids import Cell, RandomGrid, format_array, format_block

Column = tuple[str, float, float, bool]  # a variable, its range, and whether it is an elevation

PERIODS = "1 1 1", "20 3 1.5", "30 2 1"
COLUMNS: dict[str, list[Column]] = {
    "chd": [("head", 19, 21, True)],
    "wel": [("q", -60, 20, False)],
    "riv": [("stage", 21, 23, True), ("cond", 5, 50, False), ("rbot", 18, 21, True)],
    "ghb": [("bhead", 19, 23, True), ("cond", 5, 50, False)],
    "drn": [("elev", 19, 22, True), ("cond", 5, 50, False)],
    "rch": [("recharge", 1e-4, 1e-3, False)],
    "evt": [("surface", 20, 24, True), ("rate", 1e-4, 1e-3, False), ("depth", 2, 5, False)],
}
STREAM_OBSERVATIONS = "sfr", "inflow", "downstream-flow", "outflow", "ext-outflow"


class RandomSimulation:
    """Writes a simulation in which heads are about 20 m above the datum."""

    def __init__(self, seed: int, directory: Path) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.directory, self.is_newton = directory, bool(seed // 3 % 2)
        self.grid = RandomGrid(("dis", "disv", "disu")[seed % 3], rng)
        self.periods = PERIODS[: self._choose(1, 3, 3)]
        self.files: dict[str, str] = {f"m.{self.grid.type}": self.grid.format_package()}
        self.packages = [f"{self.grid.type}6 m.{self.grid.type}"]
        self.parameters: dict[str, ParameterSection] = {}
        self.observations: list[str] = []
        self._add_aquifer()
        for kind in [*COLUMNS, "wel"]:
            if kind == "chd" or rng.random() < 0.6:
                self._add_boundary(kind)
        if rng.random() < 0.4:
            self._add_barriers()
        if rng.random() < 0.3:
            self._add_stream()
        self._write_files()

    def load(self) -> LoadedSimulator:
        outputs = [
            OutputSection("final"),
            OutputSection("head", periods="all"),
            *(OutputSection(name, observation=name) for name in self.observations),
        ]
        if self.periods[1:]:
            outputs.append(OutputSection("drawdown", periods=(2,), drawdown_from="final"))
        dry_cells = "water-table" if self.grid.has_dry_cells else "discard"
        unknown = self._choose(Field("ln"), Field("log10", "m/s"), Field("linear", "ft/d"))
        section = ModflowSimulator(self.directory, outputs=tuple(outputs), dry_cells=dry_cells)
        return section.load(unknown=unknown, parameters=self.parameters)

    def _choose(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def _format_array(self, name: str, low: float, high: float) -> str:
        return format_array(name, self.rng.uniform(low, high, self.grid.shape))

    def _add_package(self, kind: str, name: str, options: Iterable[str], *blocks: str) -> None:
        self.files[f"m.{name}"] = format_block("options", *options) + "".join(blocks)
        self.packages.append(f"{kind}6 m.{name} {name}")

    def _add_observations(self, name: str, definitions: Iterable[str]) -> str:
        lines = [f"{name}-{index} {text}" for index, text in enumerate(definitions)]
        self.files[f"{name}.obs"] = format_block(f"continuous fileout {name}.csv", *lines)
        self.observations += [line.split()[0] for line in lines]
        return f"obs6 filein {name}.obs"

    def _add_parameter(
        self, package: str, variable: str, *extra_pers: str, is_elevation: bool = False
    ) -> None:
        """Add, at random, none, one or two multipliers on `variable`."""
        for _ in range(self._choose(0, 0, 1, 1, 2)):
            per = self._choose("model", "zone", "cell", *extra_pers)
            self.parameters[f"p{len(self.parameters)}"] = ParameterSection(
                sd_ln=0.02 / (self.grid.datum + 20) if is_elevation else 0.15,
                package=package,
                variable=variable,
                per=per,
                zones=self.directory / "zones.txt" if per == "zone" else None,
            )

    def _add_aquifer(self) -> None:
        grid, rng = self.grid, self.rng
        is_convertible = np.zeros(grid.shape, int)
        is_convertible[: 2 if grid.has_dry_cells else self._choose(0, 1, 1, 3)] = 1
        arrays = [format_array("icelltype", is_convertible), self._format_array("k", 2, 10)]
        options = [self._choose("", "", "", "logarithmic", "amt-lmk", "amt-hmk")]
        options = [f"alternative_cell_averaging {name}" for name in options if name]
        for name in ("k22", "k33"):
            form = self._choose("absent", "value", "ratio")
            arrays += [self._format_array(name, 0.2, 2)] * (form != "absent")
            options += [f"{name}overk"] * (form == "ratio")
            if name == "k22" and form != "absent" and rng.random() < 0.5:
                arrays.append(self._format_array("angle1", -90, 90))
            self._add_parameter("npf", name, "layer")
        self._add_package("npf", "npf", options, format_block("griddata", *arrays))
        strt = self._format_array("strt", grid.datum + 21, grid.datum + 22)
        self._add_package("ic", "ic", [], format_block("griddata", strt))
        starts_steady = not self.periods[1:] or rng.random() < 0.6
        if starts_steady:
            self._add_parameter("ic", "strt", is_elevation=True)
        if self.periods[1:]:
            arrays = [
                format_array("iconvert", is_convertible * self._choose(0, 1, 1, 1)),
                self._format_array("ss", 1e-5, 1e-3),
                self._format_array("sy", 0.02, 0.2),
            ]
            self._add_package(
                "sto",
                "sto",
                [self._choose("", "", "storagecoefficient", "ss_confined_only")],
                format_block("griddata", *arrays),
                format_block("period 1", "steady-state" if starts_steady else "transient"),
                format_block("period 2", "transient"),
                format_block("period 3", self._choose("transient", "transient", "steady-state")),
            )
            self._add_parameter("sto", "ss", "layer")
            self._add_parameter("sto", "sy", "layer")
        first, second = (grid.format_id((0, 1, column)) for column in self._choose((1, 2), (2, 1)))
        self._add_observations(
            "model", [f"head {first}", f"drawdown {second}", f"flow-ja-face {first} {second}"]
        )
        self.packages.append("obs6 model.obs")

    def _add_boundary(self, kind: str) -> None:
        grid, rng, name = self.grid, self.rng, f"{kind}_{len(self.packages)}"
        columns, options = list(COLUMNS[kind]), []
        is_areal = kind in ("rch", "evt")
        form = self._choose("list", "list", "readasarrays" if is_areal else "readarraygrid")
        is_array = form != "list" and grid.type != "disu"
        if segment_count := (kind == "evt" and not is_array) * self._choose(0, 2):
            columns += [("pxdp", 0.1, 0.2, False), ("pxdp", 0.5, 0.6, False)]
            columns += [("petm", 0.6, 0.7, False), ("petm", 0.1, 0.3, False)]
        if kind != "chd" and rng.random() < 0.4:
            columns += [("unused", 5, 9, False), ("factor", 0.5, 1.5, False)]
            options += ["auxiliary unused factor", "auxmultname factor"]
        elif kind == "drn" and rng.random() < 0.5:
            columns += [("ddrn", *self._choose((0.5, 2), (-2, -0.5)), False)]
            options += ["auxiliary ddrn", "auxdepthname ddrn"]
        options += ["fixed_cell"] * (is_areal and rng.random() < 0.3)
        options += ["auto_flow_reduce 0.6"] * (kind == "wel" and rng.random() < 0.5)
        for variable, *_, is_elevation in {column[0]: column for column in columns}.values():
            if variable != "rbot" and (kind, variable) != ("riv", "stage"):  # must stay ordered
                self._add_parameter(name, variable, "period", is_elevation=is_elevation)
        candidates = [cell for cell in grid.cells if (cell[2] == 0) == (kind == "chd")]
        candidates = [cell for cell in candidates if not is_areal or cell[0] == 0]
        if kind in ("riv", "ghb", "drn"):  # MODFLOW rejects an elevation below the cell
            candidates = list(filter(grid.is_wet, candidates))
        periods = [1, *(period for period in (2, 3) if self.periods[1:] and rng.random() < 0.5)]
        if is_array:
            blocks = [
                format_block(f"period {period}", *self._format_arrays(kind, columns, candidates))
                for period in periods
            ]
            self._add_package(kind, name, [form, *options], *blocks)
            return
        candidates = [candidates[index] for index in rng.permutation(len(candidates))]
        # The first is observed in every period.
        first, *others = map(grid.format_id, sorted(candidates, key=lambda c: not grid.is_wet(c)))
        has_series, blocks = rng.random() < 0.4, []
        for period in periods:
            count = rng.integers(1, len(others) if is_areal or kind == "chd" else 5)
            ids = [first, *rng.choice(others, count, replace=kind != "chd")]
            rows = [[cell_id, *(str(self._draw_values(c)) for c in columns)] for cell_id in ids]
            rows[0][1] = "series" if has_series else rows[0][1]
            labels = ["Main", *(self._choose("main", "other", "") for _ in range(count))]
            lines = [" ".join([*row, label]) for row, label in zip(rows, labels, strict=True)]
            blocks.append(format_block(f"period {period}", *rng.permutation(lines)))
        if has_series:
            method = self._choose("linear", "stepwise", "linearend")
            points = [f"{time} {self._draw_values(columns[0])}" for time in (0, 8, 33, 60)]
            self.files[f"{name}.ts"] = format_block(
                "attributes", "name series", f"method {method}"
            ) + format_block("timeseries", *points)
            options.append(f"ts6 filein {name}.ts")
        options += ["boundnames", self._add_observations(name, [f"{kind} main", f"{kind} {first}"])]
        dimensions = ["maxbound 99", *[f"nseg {segment_count + 1}"] * (kind == "evt")]
        self._add_package(kind, name, options, format_block("dimensions", *dimensions), *blocks)

    def _draw_values(self, column: Column, shape: tuple[int, ...] | None = None) -> ArrayLike:
        _, low, high, is_elevation = column
        return self.rng.uniform(low, high, shape) + self.grid.datum * is_elevation

    def _format_arrays(self, kind: str, columns: list[Column], cells: list[Cell]) -> list[str]:
        """Return one period's arrays. They cover the grid if areal, and else a few `cells`."""
        shape = self.grid.shape
        if kind in ("rch", "evt"):
            layers = self.rng.integers(1, 1 + self._choose(1, shape[0]), shape[1:])
            arrays = [format_array(f"i{kind}", layers)] * bool(layers.max() > 1)
            return arrays + [format_array(c[0], self._draw_values(c, shape[1:])) for c in columns]
        is_boundary = np.zeros(shape, bool)
        is_boundary[tuple(self.rng.choice(cells, 4).T)] = True
        return [
            format_array(column[0], np.where(is_boundary, self._draw_values(column, shape), 3e30))
            for column in columns
        ]

    def _add_barriers(self) -> None:
        grid, rng, blocks = self.grid, self.rng, []
        offsets = [(0, 0, 1), (0, 1, 0), (1, 0, 0)]
        pairs = [(cell, tuple(np.add(cell, offset))) for cell in grid.cells for offset in offsets]
        pairs = [pair for pair in pairs if pair[1] in grid.cells]
        for period in range(1, 1 + self._choose(1, len(self.periods))):
            rows = [
                " ".join(map(grid.format_id, pairs[index][:: self._choose(1, -1)]))
                + f" {self._choose(0.1, 0.01, -0.3) * rng.uniform(0.5, 1)}"
                for index in rng.choice(len(pairs), 6, replace=False)
            ]
            blocks.append(format_block(f"period {period}", *rows))
        self._add_package("hfb", "hfb", [], format_block("dimensions", "maxhfb 6"), *blocks)
        self._add_parameter("hfb", "hydchr", "period", "layer")

    def _add_stream(self) -> None:
        """Reaches 1 and 2 join in 3, which splits into 4 and 5. Reach 2 has no cell."""
        grid, rng = self.grid, self.rng
        cells: list[Cell | None] = [(0, 0, 1), None, (0, 1, 1), (0, 2, 1), (0, 2, 2)]
        links = ["-3", "-3", "1 2 -4 -5", "3", "3"]
        reaches = [
            f"{number} {grid.format_id(cell) if cell else 'none'} {rng.uniform(40, 90)} "
            f"{rng.uniform(1, 4)} 0.001 {grid.datum + rng.uniform(19.5, 22)} 0.5 "
            f"{rng.uniform(0.02, 0.2)} 0.03 {len(link.split())} {fraction} 0 all"
            for number, cell, link, fraction in zip(
                range(1, 6), cells, links, (1, 1, 1, 0.3, 0.7), strict=True
            )
        ]
        definitions = [" ".join(pair) for pair in product(STREAM_OBSERVATIONS, ("all", "3"))]
        options = ["boundnames", "time_conversion 86400", "maximum_depth_change 1e-9"]
        self._add_package(
            "sfr",
            "sfr",
            [*options, self._add_observations("sfr", definitions)],
            format_block("dimensions", "nreaches 5"),
            format_block("packagedata", *reaches),
            format_block("connectiondata", *(f"{i} {link}" for i, link in enumerate(links, 1))),
            format_block(
                "period 1", "1 inflow 300", "2 runoff 100", "4 rainfall 0.05", "5 runoff 40"
            ),
            format_block("period 2", f"1 inflow {self._choose(0, 5, 900)}")
            * bool(self.periods[1:]),
        )
        for variable in ("rhk", "man", "rwid", "rgrd", "runoff"):
            self._add_parameter("sfr", variable)
        self._add_parameter("sfr", "inflow", "period")

    def _write_files(self) -> None:
        """The closure criteria are loose, as users' often are."""
        self.files |= {
            "mfsim.nam": format_block("options")
            + format_block("timing", "tdis6 m.tdis")
            + format_block("models", "gwf6 m.nam m")
            + format_block("exchanges")
            + format_block("solutiongroup 1", "ims6 m.ims m"),
            "m.tdis": format_block("options", "time_units days")
            + format_block("dimensions", f"nper {len(self.periods)}")
            + format_block("perioddata", *self.periods),
            "m.ims": format_block("options")
            + format_block("nonlinear", "outer_dvclose 0.01", "outer_maximum 200")
            + format_block("linear", "inner_dvclose 0.01", "linear_acceleration bicgstab"),
            "m.nam": format_block(
                "options", self._choose("newton", "newton under_relaxation") * self.is_newton
            )
            + format_block("packages", *self.packages),
            "zones.txt": " ".join(map(str, self.grid.zones.ravel())),
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (self.directory / name).write_text(text)
