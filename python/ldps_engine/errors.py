"""Errors that a user can cause, and the warnings that a result stores.

The command line prints these errors without a traceback.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResultWarning:
    """A condition that did not stop an inversion, but that affects how to interpret its result.

    Attributes:
        code: A stable identifier for programs, such as "outlier" or "model_unfit".
        message: A description for users.
        rows: The indices of the observations that it concerns, if any.
    """

    code: str
    message: str
    rows: tuple[int, ...] = ()


class LdpsError(Exception):
    """The base class of this package's errors. A message names the cause and any remedy."""


class InputError(LdpsError, ValueError):
    """The observations, an argument, a configuration or an output path is invalid."""


class ModelError(LdpsError, ValueError):
    """A model is unknown, damaged or inconsistent, or uses an unsupported operator."""


class SamplingError(LdpsError, RuntimeError):
    """A network or a sampler produced NaN or infinity."""


class DeviceError(LdpsError, RuntimeError):
    """The requested backend is unavailable, or its device or a cluster failed."""
