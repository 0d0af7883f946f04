"""A linear inverse problem with a prior of two Gaussian modes, and its exact posterior."""

import numpy as np
import torch
from torch import nn

from ldps_engine import Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest
from ldps_engine.sensors import locate
from ldps_export import export_onnx
from ldps_export.networks.diffusion import ALPHA_BAR


def make_gaussian_fit_arrays(mean, covariance, rank):
    variance, eigenvectors = np.linalg.eigh(covariance)
    return {
        "latent_mean": mean,
        "latent_basis": eigenvectors.T[::-1][:rank],
        "latent_variance": variance[::-1][:rank],
        "latent_tail": variance[:-rank].mean(),
    }


class MixtureDenoiser(nn.Module):
    """The exact denoiser of ½ N(m, C) + ½ N(−m, C)."""

    def __init__(self, m, covariance):
        super().__init__()
        variance, eigenvectors = np.linalg.eigh(covariance)
        a = ALPHA_BAR.numpy()[:, None]
        tables = {
            "eigenvectors": eigenvectors,
            "m": m @ eigenvectors * a**0.5,
            "gain": 1 / (a * variance + 1 - a),
        }
        for name, table in (tables | {"noise": (1 - a) ** 0.5}).items():
            self.register_buffer(name, torch.tensor(table).float())

    def forward(self, z, t):
        x, m, gain = z.flatten(1) @ self.eigenvectors, self.m[t.long()], self.gain[t.long()]
        component_sign = (x * gain * m).sum(1, keepdim=True).tanh()
        epsilon = self.noise[t.long()] * gain * (x - component_sign * m) @ self.eigenvectors.T
        return epsilon.reshape(z.shape)


class LinearProblem:
    """Smoothed readings of a field from a two-component mixture: the posterior is known."""

    grid = Grid(6, 4, 1 / 6, 1 / 4)

    def __init__(self, separation, std, well_count, sigma, has_stored_fit=True):
        rng = np.random.default_rng(1)
        points = np.indices((4, 6)).reshape(2, -1).T
        squared_distances = ((points[:, None] - points) ** 2).sum(-1)
        self.prior_covariance = std**2 * (0.98 * np.exp(-squared_distances / 6) + 0.02 * np.eye(24))
        self.component_mean = np.full(24, float(separation))
        smoother = nn.Conv2d(1, 1, 3, padding=1, bias=False).requires_grad_(False)
        smoother.weight.fill_(1 / 9)
        z = torch.zeros(1, 1, 4, 6)
        graphs = {
            "denoiser": export_onnx(
                MixtureDenoiser(self.component_mean, self.prior_covariance), z, torch.zeros(1)
            ),
            "surrogate": export_onnx(smoother, z),
        }
        covariance = self.prior_covariance + np.outer(self.component_mean, self.component_mean)
        fit_arrays = (
            make_gaussian_fit_arrays(np.zeros(24), covariance, 23) if has_stored_fit else {}
        )
        manifest = Manifest(name="linear", grid=self.grid, latent=(1, 4, 6))
        self.model = Model(manifest, graphs, {"alpha_bar": ALPHA_BAR.numpy(), **fit_arrays})
        self.x, self.y = rng.random((2, well_count))
        self.sigma = sigma * rng.uniform(0.5, 2, well_count)
        self.kind = ["log_k" if i % 3 == 2 else "head" for i in range(well_count)]
        unit_fields = torch.eye(24).reshape(24, 1, 4, 6)
        self.operator = (
            locate(self.make_wells(self.x), self.model).read(smoother(unit_fields), unit_fields).T
        )

    def make_wells(self, value):
        return Observations(x=self.x, y=self.y, value=value, sigma=self.sigma, kind=self.kind)

    def compute_posterior(self, value):
        """Return the upper component's probability, both means, and the common covariance."""
        inverse = np.linalg.inv(
            self.operator @ self.prior_covariance @ self.operator.T + np.diag(self.sigma**2)
        )
        gain = self.prior_covariance @ self.operator.T @ inverse
        means = [
            m + gain @ (value - self.operator @ m)
            for m in (self.component_mean, -self.component_mean)
        ]
        upper_probability = 1 / (
            1 + np.exp(-2 * value @ inverse @ self.operator @ self.component_mean)
        )
        return (
            upper_probability,
            means,
            self.prior_covariance - gain @ self.operator @ self.prior_covariance,
        )
