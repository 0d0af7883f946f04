"""A site file whose Python simulator is the linear model of `JointProblem`, or a distorted one."""

import numpy as np

SITE_TOML = """
grid = { nx = 4, ny = 3, dx = 100, dy = 100, units = "m" }
prior = { kind = "variogram", model = "exponential", length = 200, geometric_mean = 3, sd_ln = 1 }
parameters.recharge.sd_ln = 0.25

[simulator]
kind = "python"
file = "flow.py"
function = "solve"
files = ["matrix.npy"]
outputs = [
  { name = "head", times = [0, 10, 30, 60] },
  { name = "gauge", shape = [], times = [5, 20, 40, 50, 60] },
  { name = "outflow", shape = [] },
]
"""
_SCRIPT = """
from pathlib import Path
import numpy as np

def solve(log_k, recharge):
    with open({log!r}, "a") as log:
        log.write(".")
    if log_k[0, 0] < {failure_limit}:
        raise ArithmeticError("diverged")
    state = np.load(Path(__file__).with_name("matrix.npy")) @ np.r_[log_k.ravel(), np.log(recharge)]
    state[:48] -= 1e30 * (log_k[0, 0] > {dry_limit})
    return {{"head": state[:48].reshape(4, 3, 4), "gauge": state[48:53], "outflow": state[53]}}
"""


def write_site(directory, state_matrix, failure_limit=-99, dry_limit=99):
    """Write `site.toml`, whose runs fail below a value of the first cell, and are dry above one."""
    directory.mkdir(exist_ok=True)
    np.save(directory / "matrix.npy", state_matrix)
    log = str(directory / "log")
    script = _SCRIPT.format(log=log, failure_limit=failure_limit, dry_limit=dry_limit)
    (directory / "flow.py").write_text(script)
    (directory / "site.toml").write_text(SITE_TOML)
    return directory / "site.toml"


def count_runs(site_path):
    log = site_path.with_name("log")
    return len(log.read_text()) if log.exists() else 0


def compute_states(post, state_matrix):
    """Return the flat state of each sample of `post`."""
    fields = post.samples.reshape(len(post.samples), -1)
    return np.column_stack([fields, np.log(post.parameters["recharge"])]) @ state_matrix.T
