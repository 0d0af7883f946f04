"""One small simulation in the many forms that mf6 accepts, and its heads from plain mf6.

An edit is a function that modifies a dict like `FILES` in place. `VARIANTS` holds lists of edits.
"""

import struct
import subprocess

import flopy
import numpy as np

from support.aquifers import MF6

SHAPE = 2, 3, 4
K = np.arange(1.0, 25.0).reshape(SHAPE) / 4


def format_block(name, *lines):
    return "\n".join([f"BEGIN {name}", *lines, f"END {name.split()[0]}", ""])


def format_values(values, separator=" ", spec=""):
    rows = np.reshape(values, (-1, SHAPE[2])).tolist()
    return "\n".join(separator.join(format(value, spec) for value in row) for row in rows)


def encode_record(values):
    header = struct.pack("=2i2d16s3i", 1, 1, 1, 1, b"ARRAY".rjust(16), values.size, 1, 1)
    return header + values.tobytes()


K_TEXT = f"K\nINTERNAL\n{format_values(K)}"
K33_TEXT = "K33\nCONSTANT 0.01"
CELL_TYPES = "ICELLTYPE\nCONSTANT 1"
BOTTOMS = "BOTM LAYERED\nCONSTANT 10\nCONSTANT 0"
PACKAGES = "DIS6 m.dis\nIC6 m.ic\nNPF6 m.npf\nCHD6 m.chd\nWEL6 m.wel\nOC6 m.oc"
FILES = {
    "mfsim.nam": format_block("OPTIONS")
    + format_block("TIMING", "TDIS6 m.tdis")
    + format_block("MODELS", "GWF6 m.nam m")
    + format_block("EXCHANGES")
    + format_block("SOLUTIONGROUP 1", "IMS6 m.ims m"),
    "m.tdis": format_block("OPTIONS", "TIME_UNITS days")
    + format_block("DIMENSIONS", "NPER 2")
    + format_block("PERIODDATA", "1 1 1", "10 2 1"),
    "m.ims": format_block("NONLINEAR", "OUTER_DVCLOSE 1e-10", "OUTER_MAXIMUM 100")
    + format_block("LINEAR", "INNER_DVCLOSE 1e-11", "LINEAR_ACCELERATION bicgstab"),
    "m.nam": format_block("OPTIONS") + format_block("PACKAGES", PACKAGES),
    "m.dis": format_block("OPTIONS", "LENGTH_UNITS meters")
    + format_block("DIMENSIONS", "NLAY 2", "NROW 3", "NCOL 4")
    + format_block("GRIDDATA", "DELR\nCONSTANT 50\nDELC\nCONSTANT 40\nTOP\nCONSTANT 30", BOTTOMS),
    "m.ic": format_block("GRIDDATA", "STRT", "CONSTANT 25"),
    "m.npf": format_block("OPTIONS", "SAVE_FLOWS")
    + format_block("GRIDDATA", CELL_TYPES, K_TEXT, K33_TEXT),
    "m.chd": format_block("DIMENSIONS", "MAXBOUND 1") + format_block("PERIOD 1", "1 1 1 25"),
    "m.wel": format_block("OPTIONS")
    + format_block("DIMENSIONS", "MAXBOUND 1")
    + format_block("PERIOD 1", "2 3 4 -20"),
    "m.oc": format_block("OPTIONS", "HEAD FILEOUT m.hds")
    + format_block("PERIOD 1", "SAVE HEAD LAST"),
}


def replace_text(name, old, new):
    def edit(files):
        assert old in files[name]
        files[name] = files[name].replace(old, new)

    return edit


def add_file(name, content):
    return lambda files: files.update({name: content})


def transform_files(function):
    return lambda files: files.update({name: function(text) for name, text in files.items()})


def set_k(text):
    return replace_text("m.npf", K_TEXT, text)


def set_k33(text):
    return replace_text("m.npf", K33_TEXT, text)


def set_cell_types(text):
    return replace_text("m.npf", CELL_TYPES, f"ICELLTYPE\n{text}")


def add_option(name, text):
    return replace_text(name, "END OPTIONS", f"{text}\nEND OPTIONS")


def add_package(file_type, *blocks, model="m"):
    name = f"{model}.{file_type.lower()}"
    return [
        replace_text(f"{model}.nam", "END PACKAGES", f"{file_type}6 {name}\nEND PACKAGES"),
        add_file(name, "".join(blocks)),
    ]


def move_to_external_file(name, text, path):
    return [replace_text(name, text, f"OPEN/CLOSE {path}"), add_file(path, text + "\n")]


def add_time_series(path):
    series = format_block("ATTRIBUTES", "NAME rate", "METHOD linear")
    series += format_block("TIMESERIES", "0 -5", "11 -30")
    return [
        add_file("m.wel.options", f"TS6 FILEIN '{path}'\n"),
        add_option("m.wel", "OPEN/CLOSE m.wel.options"),
        replace_text("m.wel", "-20", "rate"),
        add_file(path, series),
    ]


LAKE = [
    replace_text("m.nam", "OC6", "LAK6 m.lak\nOC6"),
    add_file(
        "m.lak",
        format_block("DIMENSIONS", "NLAKES 1", "NOUTLETS 0", "NTABLES 1")
        + format_block("PACKAGEDATA", "1 26 1")
        + format_block("CONNECTIONDATA", "1 1 1 2 3 HORIZONTAL 0.1 12 30 20 40")
        + format_block("TABLES", "OPEN/CLOSE lists/tables.txt")
        + format_block("PERIOD 1", "1 RAINFALL 0.01"),
    ),
    add_file("lists/tables.txt", "1 TAB6 FILEIN tables/lake.tab\n"),
    add_file(
        "tables/lake.tab",
        format_block("DIMENSIONS", "NROW 2", "NCOL 3")
        + format_block("TABLE", "12 0 1000", "30 18000 1000"),
    ),
]
# A second model with the same NPF file, coupled to the first.
SHARED_NPF = [
    replace_text("mfsim.nam", "GWF6 m.nam m", "GWF6 n.nam n\nGWF6 m.nam m"),
    replace_text("mfsim.nam", "END EXCHANGES", "GWF6-GWF6 m.exg m n\nEND EXCHANGES"),
    replace_text("mfsim.nam", "m.ims m", "m.ims m n"),
    add_file(
        "n.nam", format_block("PACKAGES", "DIS6 n.dis", "IC6 m.ic", "NPF6 m.npf", "WEL6 m.wel")
    ),
    add_file("n.dis", FILES["m.dis"]),
    add_file(
        "m.exg",
        format_block("DIMENSIONS", "NEXG 1")
        + format_block("EXCHANGEDATA", "1 1 4 1 1 1 1 25 25 40"),
    ),
]
TVK = [
    add_option("m.npf", "TVK6 FILEIN m.tvk"),
    add_file(
        "m.tvk", format_block("OPTIONS") + format_block("PERIOD 2", "2 3 4 K 9", "1 3 4 K33 0.5")
    ),
]
ONES = format_values(np.ones(SHAPE, int))
BOTTOM_VALUES = np.repeat([10.0, 0.0], 12)
K33_VALUES = np.linspace(0.01, 0.05, 24)

VARIANTS = {
    "plain": [],
    "k_factor": [set_k(f"K\nINTERNAL FACTOR 0.5 IPRN 3\n{format_values(2 * K)}")],
    "k_factor_zero": [set_k(f"K\nINTERNAL FACTOR 0.0\n{format_values(K)}")],
    "k_commas_d_exponent": [set_k("K\nINTERNAL\n" + format_values(K, ",", "E").replace("E", "D"))],
    "k_one_line": [set_k(f"K\nINTERNAL\n{' '.join(map(str, K.flat))}")],
    "k_labelled_rows": [
        set_k("K LAYERED" + "".join(f"\nINTERNAL\n{format_values(k)}" for k in K)),
        replace_text("m.npf", "1.0\n", "1.0 99 first row\n"),
    ],
    "k_external": [
        set_k("K\nOPEN/CLOSE 'my data/k 1.txt'"),
        add_file("my data/k 1.txt", format_values(K)),
    ],
    "k_binary": [set_k("K\nOPEN/CLOSE k.bin (BINARY)"), add_file("k.bin", encode_record(K))],
    "k_binary_factor": [
        set_k("K\nOPEN/CLOSE k.bin FACTOR 2 (binary)"),
        add_file("k.bin", encode_record(K / 2)),
    ],
    "k_binary_layers": [
        set_k("K LAYERED\nOPEN/CLOSE k0.bin (BINARY)\nOPEN/CLOSE k1.bin (BINARY)"),
        *(add_file(f"k{layer}.bin", encode_record(K[layer])) for layer in (0, 1)),
    ],
    "k33_repeat_counts": [set_k33("K33\nINTERNAL\n12*0.01 12*2.0-2")],
    "k33_factor_zero": [set_k33(f"K33\nINTERNAL FACTOR 0\n{format_values(K33_VALUES)}")],
    "k33_before_k": [set_k33(""), set_k(f"{K33_TEXT}\n{K_TEXT}")],
    "anisotropy": [
        set_k33(
            f"K22\nCONSTANT 0.3\nK33\nINTERNAL\n{format_values(K33_VALUES)}\nANGLE1\nCONSTANT 30"
        ),
        add_option("m.npf", "K22OVERK"),
    ],
    "overk_included": [
        replace_text("m.npf", "SAVE_FLOWS", "OPEN/CLOSE o.txt"),
        add_file("o.txt", "k33overk"),
    ],
    "no_npf_options": [replace_text("m.npf", format_block("OPTIONS", "SAVE_FLOWS"), "")],
    "icelltype_factor_zero": [set_cell_types(f"INTERNAL FACTOR 0\n{ONES}")],
    "icelltype_negative": [set_cell_types("CONSTANT -1")],
    "icelltype_binary": [
        set_cell_types("OPEN/CLOSE t.bin (BINARY)"),
        add_file("t.bin", encode_record(np.repeat(np.int32([1, 0]), 12))),
    ],
    "thickstrt": [set_cell_types("CONSTANT -1"), add_option("m.npf", "THICKSTRT")],
    "thickstrt_included": [
        set_cell_types("CONSTANT -1"),
        replace_text("m.npf", "SAVE_FLOWS", "OPEN/CLOSE o.txt"),
        add_file("o.txt", "THICKSTRT\n"),
    ],
    "rewetting": [
        add_option("m.npf", "REWET WETFCT 1 IWETIT 1 IHDWET 0"),
        set_k33(f"{K33_TEXT}\nWETDRY LAYERED\nCONSTANT -0.5\nCONSTANT 0"),
    ],
    "tvk": TVK,
    "botm_factor_zero": [
        replace_text("m.dis", BOTTOMS, f"BOTM\nINTERNAL FACTOR 0\n{format_values(BOTTOM_VALUES)}")
    ],
    "botm_repeat_counts": [
        replace_text("m.dis", BOTTOMS, "BOTM\nINTERNAL" + "\n4*10" * 3 + "\n4*0" * 3)
    ],
    "botm_binary_factor": [
        replace_text("m.dis", BOTTOMS, "BOTM\nOPEN/CLOSE b.bin FACTOR 0.25 (BINARY)"),
        add_file("b.bin", encode_record(4 * BOTTOM_VALUES)),
    ],
    "botm_external_factor": [
        replace_text("m.dis", BOTTOMS, "BOTM\nOPEN/CLOSE b.txt FACTOR 2.5D-1"),
        add_file("b.txt", format_values(4 * BOTTOM_VALUES)),
    ],
    "no_grid_file": [add_option("m.dis", "NOGRB")],
    "renamed_grid_file": [add_option("m.dis", "GRB6 FILEOUT out/m.grb"), add_file("out/keep", "")],
    "lower_case": [transform_files(str.lower)],
    "crlf_tabs": [transform_files(lambda text: text.replace("\n", "\r\n").replace(" ", "\t"))],
    "cp1252_comments": [transform_files(lambda text: f"# Pré d'Ahun\n{text}".encode("cp1252"))],
    "comments": [
        set_k33(
            "// K\nK33 ! don't use OPEN/CLOSE old.txt\n# END GRIDDATA\nCONSTANT 0.01 was FILEIN x"
        ),
        replace_text("m.npf", "BEGIN GRIDDATA", "K\nOPEN/CLOSE unused.txt\nBEGIN GRIDDATA"),
        replace_text("m.nam", "OC6 m.oc", "OC6 m.oc # it's not DRN6 m.drn"),
    ],
    "packages_included": move_to_external_file("m.nam", PACKAGES, "packages.txt"),
    "tdis_included": [
        replace_text("m.tdis", "1 1 1\n10 2 1", "OPEN/CLOSE t"),
        add_file("t", "1,1,1\n1D1,2,1"),
    ],
    "print_options": [add_option(name, "PRINT_INPUT\nPRINT_FLOWS") for name in ("m.nam", "m.wel")],
    "output_control": [replace_text("m.oc", "LAST", "ALL\nPRINT HEAD ALL\nPRINT BUDGET ALL")],
    "hpc": [
        add_option("mfsim.nam", "HPC6 FILEIN m.hpc"),
        add_file("m.hpc", format_block("PARTITIONS", "m 0")),
    ],
    "parent_directory": move_to_external_file("m.chd", "1 1 1 25", "../common/m.chd"),
    "nested_time_series": add_time_series("../common/pumping rates.ts"),
    "nested_lake_table": LAKE,
    "shared_npf": SHARED_NPF,
    "second_solution": [
        replace_text("mfsim.nam", "GWF6 m.nam m", "GWF6 m.nam m\nGWF6 n.nam n"),
        replace_text("mfsim.nam", "m.ims m", "m.ims m\nIMS6 n.ims n"),
        add_file("n.nam", FILES["m.nam"].replace(" m.", " n.")),
        *(
            add_file(f"n.{kind}", FILES[f"m.{kind}"].replace("m.hds", "n.hds"))
            for kind in ("dis", "ic", "npf", "chd", "wel", "oc", "ims")
        ),
    ],
}


def write_simulation(parent, edits=()):
    files = dict(FILES)
    for edit in edits:
        edit(files)
    directory = parent / "model"
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def run_mf6(directory, head_file="m.hds"):
    """Run mf6. Return the last saved heads, south first, with NaN in inactive cells."""
    process = subprocess.run([MF6], cwd=directory, capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-600:]
    with flopy.utils.HeadFile(directory / head_file) as file:
        heads = file.get_data()[:, ::-1]
    return np.where(heads < 1e30, heads, np.nan)
