"""A runnable linear model with parameters and time axes, on any grid, and its exact posterior."""

import math

import numpy as np

from ldps_engine import Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output, Parameter
from ldps_engine.pack import build_linear_schedule
from support.onnx_graphs import parse_graph

GRID = Grid(4, 3, 100, 100, units="m")
PARAMETERS = (
    Parameter("recharge", 0.25),
    Parameter("pumping", 0.4, 50.0, per="period", shape=(2,), labels=(1, 2)),
)
OUTPUTS = (
    Output("head", natural_zero=False, spread=1.0, times=(0.0, 10.0, 30.0, 60.0), modes=2),
    Output("gauge", times=(5.0, 20.0, 40.0, 50.0, 60.0), modes=3, is_spatial=False),
    Output("outflow", is_spatial=False),
)


def build_affine_graph(matrix, offset, input_shape, output_shape):
    """Return the serialized graph of y = matrix @ x + offset."""
    input_dims, output_dims = (
        ",".join(map(str, (1, *shape))) for shape in (input_shape, output_shape)
    )
    return parse_graph(
        f"(float[{input_dims}] x) => (float[{output_dims}] y)",
        "f = Flatten(x) p = MatMul(f, w) s = Add(p, b) y = Reshape(s, shape)",
        w=np.float32(matrix.T),
        b=np.float32(offset),
        shape=np.array([1, *output_shape]),
    ).SerializeToString()


def build_standard_normal_denoiser(size, alpha_bar):
    """Return the serialized graph of ε = √(1 − ᾱ) z, which is exact for latents from N(0, I)."""
    return parse_graph(
        f"(float[1,1,1,{size}] z, float[1] t) => (float[1,1,1,{size}] e)",
        "i = Cast<to=7>(t) s = Gather(noise, i) e = Mul(z, s)",
        noise=np.float32(np.sqrt(1 - alpha_bar)).reshape(-1, 1, 1, 1),
    ).SerializeToString()


class JointProblem:
    """θ = [field; ln parameters] is Gaussian, and the state is `state_matrix @ θ`.

    `arrays` adds or replaces arrays of the model, such as "mask" or "surrogate_error".
    `manifest_fields` go to the `Manifest`, such as `clock`.

    Attributes:
        model: The `Model`, which every backend can run.
        prior_mean: The mean of θ.
        prior_covariance: The covariance of θ.
        state_matrix: The matrix (state size, θ size).
    """

    def __init__(
        self,
        grid=GRID,
        outputs=OUTPUTS,
        parameters=PARAMETERS,
        arrays=(),
        timestep_count=1000,
        **manifest_fields,
    ):
        rng = np.random.default_rng(0)
        cell_count = math.prod(grid.shape)
        sizes = [cell_count, *(parameter.size for parameter in parameters)]
        size = sum(sizes)
        manifest = Manifest(
            name="joint",
            grid=grid,
            latent=(1, 1, size),
            parameters=parameters,
            outputs=outputs,
            **manifest_fields,
        )
        self.prior_mean = np.repeat([1, *(np.log(p.geometric_mean) for p in parameters)], sizes)
        self.prior_covariance = np.diag(np.repeat([1.0, *(p.sd_ln**2 for p in parameters)], sizes))
        cells = np.arange(cell_count)
        self.prior_covariance[:cell_count, :cell_count] = 0.7 ** abs(cells[:, None] - cells)
        factor = np.linalg.cholesky(self.prior_covariance)

        layout = manifest.surrogate_layout
        surrogate_matrix = rng.normal(size=(layout.size, size)) / math.sqrt(cell_count)
        surrogate_matrix[:, cell_count:] *= 8  # so that a few readings inform the parameters
        time_bases, blocks = {}, []
        for k, (output, rows) in enumerate(zip(outputs, layout.slices, strict=True)):
            basis = np.ones((1, 1))
            if output.times:
                basis = np.linalg.qr(rng.normal(size=(len(output.times), output.modes)))[0].T
                time_bases[f"time_basis_{k}"] = basis
            blocks.append(
                (basis.T @ surrogate_matrix[rows].reshape(len(basis), -1)).reshape(-1, size)
            )
        self.state_matrix = np.concatenate(blocks)

        alpha_bar, check_t = build_linear_schedule(timestep_count), timestep_count // 10
        theta_shape = manifest.parameter_layout.shape
        graphs = {
            "denoiser": build_standard_normal_denoiser(size, alpha_bar),
            "decoder": build_affine_graph(factor, self.prior_mean, manifest.latent, theta_shape),
            "surrogate": build_affine_graph(surrogate_matrix, 0, theta_shape, layout.shape),
        }
        z = rng.normal(size=(2, size))
        theta = self.prior_mean + z @ factor.T
        default_arrays = {
            "alpha_bar": alpha_bar,
            "latent_mean": np.zeros(size),
            "latent_basis": np.eye(size),
            "latent_variance": np.ones(size),
            "latent_tail": np.zeros(()),
            "gaussian_families": np.array(True),
            "check_t": np.array([check_t, check_t]),
            "check_z": z.reshape(2, *manifest.latent),
            "check_epsilon": np.sqrt(1 - alpha_bar[check_t]) * z.reshape(2, *manifest.latent),
            "check_log_k": theta.reshape(2, *theta_shape),
            "check_state": (theta @ surrogate_matrix.T).reshape(2, *layout.shape),
        }
        self.model = Model(manifest, graphs, default_arrays | time_bases | dict(arrays))

    def draw_theta(self, count, seed=0):
        """Return `count` flat draws of θ from the prior."""
        rng = np.random.default_rng(seed)
        return rng.multivariate_normal(self.prior_mean, self.prior_covariance, count)

    def build_operator(self, cell, output, time):
        """Return the matrix (n, θ size) of rows that read the top layer, without the runtime.

        `cell` is an index row · nx + column, `output` a name or "log_k", and `time` may be NaN.
        """
        manifest, size = self.model.manifest, len(self.prior_mean)
        blocks = manifest.state_layout.split(self.state_matrix.T.reshape(-1, *manifest.state_shape))
        names = [declared.name for declared in manifest.outputs]
        rows = []
        for row_cell, name, row_time in zip(cell, output, time, strict=True):
            if name == "log_k":
                rows.append(np.eye(size)[row_cell])
                continue
            block, times = blocks[names.index(name)], manifest.outputs[names.index(name)].times
            series = block.reshape(*block.shape[:2], -1)[:, :, row_cell]
            rows.append([np.interp(row_time, times, s) for s in series] if times else series[:, 0])
        return np.array(rows)

    def make_case(self, sigma=0.2, seed=1, **columns):
        """Return observations of a draw from the prior, and their matrix (n, θ size).

        Three named wells read "head" at three times each, "gauge" is read three times and "outflow"
        once, and the last row is a log_k. `columns` go to `Observations`. The grid needs 8 cells in
        its top layer, and the model the default outputs.
        """
        grid = self.model.manifest.grid
        cell = np.array([*np.repeat([1, 5, 6], 3), 0, 0, 0, 0, 7])
        output = ["head"] * 9 + ["gauge"] * 3 + ["outflow", "log_k"]
        time = [*[0, 17.5, 60] * 3, 5, 33, 58, np.nan, np.nan]
        operator = self.build_operator(cell, output, time)
        noise = sigma * np.random.default_rng(seed).normal(size=len(cell))
        is_spatial = np.isin(output, ["head", "log_k"])
        if grid.has_coordinates:
            x, y = (np.where(is_spatial, c.take(cell), np.nan) for c in grid.compute_cell_centers())
            position = {"x": x, "y": y}
        else:
            position = {"cell": np.where(is_spatial, cell + 1, np.nan)}
        default_columns = {
            "value": operator @ self.draw_theta(1, seed)[0] + noise,
            "sigma": sigma,
            "name": [*np.repeat(["A", "B", "C", "weir"], 3), "outlet", "core"],
            "kind": ["head"] * 13 + ["log_k"],
            "output": [*output[:-1], ""],
            "layer": 0,
            "time": time,
        }
        return Observations(**position | default_columns | columns), operator

    def compute_posterior(self, operator, value, noise_covariance):
        """Return the mean and the covariance of θ, given `value` = `operator` @ θ + noise."""
        cross_covariance = self.prior_covariance @ operator.T
        gain = cross_covariance @ np.linalg.inv(operator @ cross_covariance + noise_covariance)
        mean = self.prior_mean + gain @ (value - operator @ self.prior_mean)
        return mean, self.prior_covariance - gain @ cross_covariance.T
