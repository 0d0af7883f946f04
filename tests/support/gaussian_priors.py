"""Gaussian priors with exact ONNX denoisers and closed-form posteriors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ldps_engine import Observations
from ldps_engine.pack import build_linear_schedule
from support.onnx_graphs import parse_graph


def build_graph(signature, body, **weights):
    """Return the serialized result of `parse_graph`, with float32 `weights`."""
    weights = {name: np.float32(value) for name, value in weights.items()}
    return parse_graph(signature, body, **weights).SerializeToString()


@dataclass(frozen=True)
class GaussianPrior:
    """A field of side × side cells with the covariance std² exp(−Σ |Δ / length|^exponent)."""

    side: int = 12
    length: float = 0.3
    exponent: float = 1
    std: float = 1
    mean: float = 0

    @cached_property
    def correlation(self):
        """The correlation matrix (side, side) along one axis."""
        centers = np.arange(self.side) / self.side
        return np.exp(-((abs(centers[:, None] - centers) / self.length) ** self.exponent))

    @cached_property
    def spectrum(self):
        """The eigenvalues (side, side), and the eigenvectors along one axis."""
        values, vectors = np.linalg.eigh(self.correlation)
        return self.std**2 * np.outer(values.clip(0), values.clip(0)), vectors

    def draw_fields(self, count, seed=0):
        values, vectors = self.spectrum
        noise = np.random.default_rng(seed).standard_normal((count, 1, self.side, self.side))
        return self.mean + vectors @ (np.sqrt(values) * noise) @ vectors.T

    def build_denoiser(self, prediction_type="epsilon", alpha_bar=None):
        """Return the exact denoiser, which scales each eigenmode by its Wiener gain."""
        alpha_bar = (build_linear_schedule() if alpha_bar is None else alpha_bar).reshape(
            -1, 1, 1, 1
        )
        values, vectors = self.spectrum
        inputs = "i = Cast<to=7>(t) a = Gather(signal, i) s = Gather(noise, i)"
        if prediction_type == "edm":
            inputs = "a = Identity(one) s = Mul(t, one)"
        result = {
            "epsilon": "out = Identity(e)",
            "v": "ae = Mul(a, e) sx = Mul(s, x) out = Sub(ae, sx)",
        }.get(prediction_type, "out = Identity(x)")
        tensor_type = f"float[1,1,{self.side},{self.side}]"
        return build_graph(
            f"({tensor_type} z, float[1] t) => ({tensor_type} out)",
            f"""{inputs}
            am = Mul(a, mean) c = Sub(z, am) l = MatMul(ut, c) modes = MatMul(l, u)
            al = Mul(a, values) aal = Mul(a, al) ss = Mul(s, s) total = Add(aal, ss)
            w = Div(modes, total)
            ew = Mul(w, s) el = MatMul(u, ew) e = MatMul(el, ut)
            xw = Mul(w, al) xl = MatMul(u, xw) xc = MatMul(xl, ut) x = Add(xc, mean)
            {result}""",
            signal=np.sqrt(alpha_bar),
            noise=np.sqrt(1 - alpha_bar),
            one=np.ones((1, 1, 1, 1)),
            mean=self.mean,
            values=values,
            u=vectors,
            ut=vectors.T,
        )

    def build_surrogate(self):
        """Return the identity graph."""
        tensor_type = f"float[1,1,{self.side},{self.side}]"
        return build_graph(f"({tensor_type} x) => ({tensor_type} y)", "y = Mul(x, one)", one=1)

    def build_case(self, well_count=20, noise=0.05, seed=1):
        """Return wells that observe a draw of the prior, and the posterior's mean and std."""
        rng = np.random.default_rng(seed)
        cells = rng.choice(self.side**2, well_count, replace=False)
        rows, columns = np.divmod(cells, self.side)
        sigma = noise * self.std
        values = self.draw_fields(1, seed).ravel()[cells] + sigma * rng.standard_normal(well_count)
        cross_covariance = self.correlation[rows, :, None] * self.correlation[columns, None, :]
        cross_covariance = self.std**2 * cross_covariance.reshape(well_count, -1)
        gain = np.linalg.solve(
            cross_covariance[:, cells] + sigma**2 * np.eye(well_count), cross_covariance
        )
        mean = self.mean + (values - self.mean) @ gain
        std = np.sqrt(self.std**2 - np.sum(gain * cross_covariance, axis=0))
        x, y = (columns + 0.5) / self.side, (rows + 0.5) / self.side
        shape = self.side, self.side
        return Observations(x, y, values, sigma=sigma), mean.reshape(shape), std.reshape(shape)
