"""A simulation with many packages, written with its multipliers already in its numbers.

`get_factor(target, period, cell)` returns the multiplier of a target such as "wel q" in a cell
(layer, row, column), counted from 1. Without it the input is unscaled, and omits each PERIOD block
that would repeat the previous one.
"""

import numpy as np
from modflow_inputs import format_block

SHAPE = 2, 4, 5
PERIOD_COUNT = 4
K = np.linspace(2, 6, 40).reshape(SHAPE)
ALL = "model", "layer", "period", "zone", "cell"
STATIC = "model", "layer", "zone", "cell"
# The values of `per` that each target allows.
TARGETS = {
    "rch recharge": ("model", "period", "zone", "cell"),
    **dict.fromkeys(("evt rate", "evt petm", "wel q", "wel fraction", "ghb cond"), ALL),
    **dict.fromkeys(("drn cond", "riv cond", "riv stage", "chd head", "hfb hydchr"), ALL),
    **dict.fromkeys(("sfr inflow", "uzf finf"), ALL),
    **dict.fromkeys(("sto ss", "sto sy", "npf k22", "npf k33", "ic strt", "sfr rhk"), STATIC),
    **dict.fromkeys(("lak bedleak", "maw hk_skin", "uzf vks"), STATIC),
    **dict.fromkeys(("maw rate", "lak rainfall"), ("model", "period")),
}
REACHES = (1, 4, 2), (1, 4, 3), (1, 4, 4)


def build_site_files(get_factor=None):
    def scale(value, target, period=0, cell=None):
        return repr(float(value * (get_factor(target, period, cell) if get_factor else 1)))

    def format_array(target, values, period=0):
        values = np.broadcast_to(values, SHAPE)[: 1 if period else None]
        numbers = [
            scale(value, target, period, tuple(np.add(index, 1)))
            for index, value in np.ndenumerate(values)
        ]
        return f"{target.split()[1]}\nINTERNAL\n{' '.join(numbers)}"

    def format_periods(changes, format_lines):
        """`format_lines(period, start)` gives the input that `changes` last changed at `start`."""
        return "".join(
            format_block(
                f"PERIOD {period}",
                *format_lines(period, max(start for start in changes if start <= period)),
            )
            for period in range(min(changes), PERIOD_COUNT + 1)
            if get_factor or period in changes
        )

    def format_list(package, rows_by_period, options=(), dimensions=("MAXBOUND 2",)):
        """A row is a cell, then text or (variable, value)."""

        def format_row(period, cell, *columns):
            texts = [
                scale(column[1], f"{package} {column[0]}", period, cell)
                if isinstance(column, tuple)
                else column
                for column in columns
            ]
            return " ".join([*map(str, cell), *texts])

        return (
            format_block("OPTIONS", *options)
            + format_block("DIMENSIONS", *dimensions)
            + format_periods(
                rows_by_period,
                lambda period, start: [format_row(period, *row) for row in rows_by_period[start]],
            )
        )

    def format_inflows(period, start):
        # Period 3 changes only the other reaches, so the first keeps its inflow.
        first = [f"1 INFLOW {scale(300, 'sfr inflow', period, REACHES[0])}"]
        second = [f"2 inflow {scale(80, 'sfr inflow', period, REACHES[1])}"]
        second += [f"3 BEDK {scale(0.4, 'sfr rhk', 0, REACHES[2])}"]
        return first if start == 1 else first * bool(get_factor) + second

    packages = {
        "dis": format_block("DIMENSIONS", "NLAY 2", "NROW 4", "NCOL 5")
        + format_block(
            "GRIDDATA",
            "DELR\nCONSTANT 50\nDELC\nCONSTANT 40\nTOP\nCONSTANT 30",
            "BOTM LAYERED\nCONSTANT 10\nCONSTANT 0",
        ),
        "ic": format_block("GRIDDATA", format_array("ic strt", 24)),
        "npf": format_block("OPTIONS", "K22OVERK")
        + format_block(
            "GRIDDATA",
            "ICELLTYPE LAYERED\nCONSTANT 1\nCONSTANT 0",
            format_array("npf k", K),
            format_array("npf k22", 0.5),
            format_array("npf k33", K[:, ::-1] / 50),
        ),
        "sto": format_block(
            "GRIDDATA",
            "ICONVERT LAYERED\nCONSTANT 1\nCONSTANT 0",
            format_array("sto ss", 1e-3),
            format_array("sto sy", K / 30),
        )
        + format_block("PERIOD 1", "TRANSIENT"),
        "rch": format_block("OPTIONS", "READASARRAYS")
        + format_periods(
            (1, 3), lambda period, start: [format_array("rch recharge", K * start / 2e3, period)]
        ),
        "evt": format_list(
            "evt",
            {2: [((1, 2, 2), "28", ("rate", 0.02), "12", "0.5", ("petm", 0.4))]},
            dimensions=("MAXBOUND 1", "NSEG 2"),
        ),
        "wel": format_list(
            "wel",
            {
                1: [
                    ((2, 3, 4), ("q", -40), "7", ("fraction", 0.8), "'deep well'"),
                    ((1, 1, 3), ("q", -15), "7", ("fraction", 1)),
                ],
                3: [],
                4: [((2, 2, 2), ("q", -25), "7", ("fraction", 0.5), "late")],
            },
            ("AUXILIARY screen fraction", "AUXMULTNAME fraction", "BOUNDNAMES"),
        ),
        "ghb": format_list(
            "ghb", {1: [((2, 1, 5), "22", ("cond", 30)), ((1, 2, 5), "23", ("cond", 9))]}
        ),
        "drn": format_list("drn", {2: [((1, 3, 1), "21", ("cond", 12))]}),
        "riv": format_list("riv", {1: [((1, 1, 4), ("stage", 25), ("cond", 20), "15")]}),
        "chd": format_list("chd", {1: [((1, 1, 1), ("head", 24.5))]}),
        "hfb": format_list(
            "hfb", {1: [((2, 3, 3), "2 3 4", ("hydchr", 0.01))]}, dimensions=("MAXHFB 1",)
        ),
        "sfr": format_block("OPTIONS", "TIME_CONVERSION 86400")
        + format_block("DIMENSIONS", "NREACHES 3")
        + format_block(
            "PACKAGEDATA",
            *(
                f"{reach} 1 4 {cell[2]} 50 3 1e-3 {26 - reach / 20} 1 "
                f"{scale(0.2, 'sfr rhk', 0, cell)} 0.03 {1 + (reach == 2)} 1 0"
                for reach, cell in enumerate(REACHES, 1)
            ),
        )
        + format_block("CONNECTIONDATA", "1 -2", "2 1 -3", "3 2")
        + format_periods((1, 3), format_inflows),
        "lak": format_block("DIMENSIONS", "NLAKES 1", "NOUTLETS 0", "NTABLES 0")
        + format_block("PACKAGEDATA", "1 31 1")
        + format_block(
            "CONNECTIONDATA",
            f"1 1 1 2 3 VERTICAL {scale(0.01, 'lak bedleak', 0, (1, 2, 3))} 0 0 0 0",
        )
        + format_periods(
            (1,), lambda period, _: [f"1 RAINFALL {scale(0.02, 'lak rainfall', period)}"]
        ),
        "maw": format_block("DIMENSIONS", "NMAWWELLS 1")
        + format_block("PACKAGEDATA", "1 0.1 0 24 SKIN 2")
        + format_block(
            "CONNECTIONDATA",
            *(
                f"1 {layer} {layer} 3 2 0 0 {scale(0.5, 'maw hk_skin', 0, (layer, 3, 2))} 0.3"
                for layer in (1, 2)
            ),
        )
        + format_periods((2,), lambda period, _: [f"1 RATE {scale(-30, 'maw rate', period)}"]),
        "uzf": format_block("DIMENSIONS", "NUZFCELLS 1", "NTRAILWAVES 7", "NWAVESETS 40")
        + format_block(
            "PACKAGEDATA", f"1 1 3 5 1 0 0.1 {scale(0.5, 'uzf vks', 0, (1, 3, 5))} 0.05 0.3 0.2 4"
        )
        + format_periods(
            (1,), lambda period, _: [f"1 {scale(0.1, 'uzf finf', period, (1, 3, 5))} 0 0 0 0 0 0"]
        ),
        "oc": format_block("OPTIONS", "HEAD FILEOUT m.hds")
        + format_block("PERIOD 1", "SAVE HEAD LAST"),
    }
    return {
        "m.tdis": format_block("DIMENSIONS", f"NPER {PERIOD_COUNT}")
        + format_block("PERIODDATA", *["3 1 1"] * PERIOD_COUNT),
        "m.nam": format_block("OPTIONS", "NEWTON")
        + format_block("PACKAGES", *(f"{name}6 m.{name}" for name in packages)),
        **{f"m.{name}": text for name, text in packages.items()},
    }
