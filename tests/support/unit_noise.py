"""The exact covariance of a linear sampler, without Monte Carlo error."""

import numpy as np


def compute_exact_covariance(draw, *arguments):
    """Return the covariance of `draw(rng, *arguments)`, which must be linear in its noise.

    Each unit vector, passed as the noise, gives one column of the covariance's square root.
    """

    class UnitNoise:
        index = 0

        def standard_normal(self, shape):
            self.size = np.prod(shape)
            return np.eye(1, self.size, self.index).reshape(shape)

    noise = UnitNoise()
    columns = [draw(noise, *arguments).ravel()]
    for noise.index in range(1, noise.size):  # noqa: B020
        columns.append(draw(noise, *arguments).ravel())
    return np.transpose(columns) @ columns
