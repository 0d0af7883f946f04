"""Installs an exported sample in a copy of a MODFLOW simulation, as a user would, and runs it."""

import re
import shutil
import subprocess
from pathlib import Path

import flopy
import numpy as np

from ldps_export.simulators.base import Array
from ldps_export.simulators.modflow.run import find_program


def apply_instructions(text: str, directory: Path) -> None:
    """Edit the simulation in `directory` as `text`, the output of `ldps export`, says."""
    [pattern] = re.findall(r"copy (\S+) to the directory of mfsim.nam", text)
    for path in Path(pattern).parent.glob(Path(pattern).name):
        shutil.copy(path, directory)
    [npf] = directory.glob("*.npf")
    content = npf.read_text()
    for lines, name in re.findall(r"(?m)^ +((\w+)(?: LAYERED)?\n(?: +OPEN/CLOSE \S+\n)+)", text):
        original = rf"(?ims)^ *{name}\b.*?(?=^ *(?:k|k22|k33|icelltype|wetdry|end)\b)"
        content = re.sub(r"(?i)(?=END griddata)", lines, re.sub(original, "", content))
    npf.write_text(content)
    for name, old, new in re.findall(r"In (\S+), replace the line\n +(.*)\nwith\n +(.*)", text):
        content = (directory / name).read_text()
        if content.count(old) != 1:
            raise ValueError(f"{name} has the line '{old}' {content.count(old)} times; expected 1")
        (directory / name).write_text(content.replace(old, new))


def simulate_final_heads(directory: Path) -> Array:
    """Run mf6, and return its last heads with rows from the south, and NaN where there is none."""
    subprocess.run([find_program("mf6")], cwd=directory, capture_output=True, check=True)
    with flopy.utils.HeadFile(*directory.glob("*.hds")) as file:
        heads = file.get_data()[:, ::-1]
    return np.where(np.abs(heads) < 1e30, heads, np.nan)
