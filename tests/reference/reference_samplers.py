"""The paper's sampler and its guidance rules in PyTorch: the specification of csrc/samplers.

Names follow that code and the equations of docs/explanation/method.md. `a` is ᾱ, and `next_a` is ᾱ
after the step.
"""

import numpy as np
import torch

from ldps_engine.sensors import locate


class ReferenceModel:
    """The PyTorch `networks` of `model`, and the observation operator of `wells`."""

    def __init__(self, networks, model, wells):
        self.networks, self.latent_shape = networks, (1, *model.manifest.latent)
        self.alpha_bar = torch.tensor(model.arrays["alpha_bar"])
        sensors = locate(wells, model)
        self.index, self.weight = torch.tensor(sensors.index).long(), torch.tensor(sensors.weight)
        self.is_head, self.value = torch.tensor(wells.is_head), torch.tensor(wells.value).float()

    def decode(self, z):
        return self.networks["decoder"](z) if "decoder" in self.networks else z

    def compute_residual(self, z):
        """Return G(z) − d."""
        field = self.decode(z)
        state = self.networks["surrogate"](field)
        index = self.index + ~self.is_head[:, None] * state[0].numel()
        state_and_field = torch.cat([state.flatten(1), field.flatten(1)], dim=1)
        return (state_and_field[:, index] * self.weight).sum(-1) - self.value

    def denoise(self, z, t):
        """Return Tweedie's estimate ẑ and the predicted noise ε, for `z` at timestep `t`."""
        a = self.alpha_bar[t].item()
        epsilon = self.networks["denoiser"](z, z.new_full((len(z),), t))
        return (z - (1 - a) ** 0.5 * epsilon) / a**0.5, epsilon

    def compute_misfit_gradient(self, z, t, weights=1.0):
        z = z.detach().requires_grad_()
        residual = self.compute_residual(z if t is None else self.denoise(z, t)[0])
        misfit = (residual * weights).square().sum(1)
        return misfit.detach(), torch.autograd.grad(misfit.sum(), z)[0]


def sample_ldps(model, z, steps, rule):
    """Run `steps` DDIM steps from `z`. `rule` returns each step's correction."""
    last_timestep = len(model.alpha_bar) - 1
    timesteps = torch.linspace(last_timestep, 0, steps, dtype=float).round().long().tolist()
    for t, next_a in zip(timesteps, [*model.alpha_bar[timesteps[1:]].tolist(), 1.0], strict=True):
        clean, epsilon = model.denoise(z, t)
        z = next_a**0.5 * clean + (1 - next_a) ** 0.5 * epsilon + rule(model, z, t, next_a)
        z = z.detach()
    return model.decode(z).detach()


def _normalize_gradient(gradient):
    return torch.nn.functional.normalize(gradient.flatten(1), eps=1e-38).reshape(gradient.shape)


def compute_normalized_correction(model, z, t, next_a, zeta, weights):
    return -zeta * _normalize_gradient(model.compute_misfit_gradient(z, t, weights)[1])


def compute_dps_correction(model, z, t, next_a, zeta, weights):
    z = z.detach().requires_grad_()
    norms = (model.compute_residual(model.denoise(z, t)[0]) * weights).norm(dim=1)
    return -zeta * torch.autograd.grad(norms.sum(), z)[0]


def compute_diffstategrad_correction(model, z, t, next_a, zeta, weights):
    u, singular_values, vt = torch.linalg.svd(z, full_matrices=False)
    energy = singular_values**2
    rank_mask = energy.cumsum(-1) - energy < 0.99 * energy.sum(-1, keepdim=True)
    u, vt = u * rank_mask[..., None, :], vt * rank_mask[..., None]
    return u @ u.mT @ compute_normalized_correction(model, z, t, next_a, zeta, weights) @ vt.mT @ vt


def compute_japs_correction(model, z, t, next_a, zeta, weights, iterations):
    """One iteration is the authors' formula, and more are Gauss–Newton on its objective."""
    a = model.alpha_bar[t].item()
    c = 1.1 ** round(np.log((1 - a) / a**0.5) / np.log(1.1))

    def compute_residual(x):
        return model.compute_residual(x.reshape(model.latent_shape))[0] * weights

    def compute_clean_change(z):
        clean, compute_vjp = torch.func.vjp(lambda x: model.denoise(x[None], t)[0].flatten(), z)
        delta = torch.zeros_like(clean)
        for _ in range(iterations):
            r = compute_residual(clean + delta)
            jacobian = torch.func.jacrev(compute_residual)(clean + delta)
            covariance = torch.eye(len(r)) + c * jacobian @ jacobian.T
            delta = c * jacobian.T @ torch.linalg.solve(covariance, jacobian @ delta - r)
        (u,) = compute_vjp(delta)
        return u * (delta @ u.flatten()) / u.square().sum()

    clean_change = zeta * torch.stack([compute_clean_change(latent) for latent in z])
    epsilon_change = -((a / (1 - a)) ** 0.5) * clean_change
    return next_a**0.5 * clean_change + (1 - next_a) ** 0.5 * epsilon_change


def draw_philox_normal(seed, sample_index, draw_index, count):
    """Return `count` standard normal values, by Philox4x32-10 and the Box–Muller transform."""
    blocks = np.arange(-(-count // 4), dtype=np.uint64)
    words = draw_index, sample_index % 2**32, sample_index >> 32
    counter = [blocks, *(np.full_like(blocks, word) for word in words)]
    key = [seed % 2**32, seed >> 32]
    for _ in range(10):
        p, q = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [
            q >> 32 ^ counter[1] ^ key[0],
            q % 2**32,
            p >> 32 ^ counter[3] ^ key[1],
            p % 2**32,
        ]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    uniform = np.stack(counter, axis=1) / 2**32
    radius, angle = np.sqrt(-2 * np.log(uniform[:, ::2] + 2**-33)), 2 * np.pi * uniform[:, 1::2]
    pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    return torch.tensor(pairs.ravel()[:count]).float()
