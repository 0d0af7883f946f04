"""The demonstration case: a draw of the gaussian prior, solved by finite volumes."""

from pathlib import Path

import numpy as np

from .observations import Floats, Observations

MODEL = "darcy-gaussian"
RELATIVE_NOISE = 0.01
# tests/cli/test_demo_case.py regenerates this file.
CASE_PATH = Path(__file__).with_name("pretrained") / "demo_case.npz"


def demo_case() -> tuple[Floats, Observations]:
    """Load the demonstration case of the model `MODEL`.

    Returns:
        The true ln K, which is not in the model's training set, and 128 noisy heads.
    """
    with np.load(CASE_PATH) as case:
        names = [f"W{index + 1:03d}" for index in range(len(case["head"]))]
        wells = Observations(case["x"], case["y"], case["head"], noise=RELATIVE_NOISE, name=names)
        return case["log_k"].astype(np.float64), wells
