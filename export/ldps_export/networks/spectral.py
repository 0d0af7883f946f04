"""Spectral convolutions that export to ONNX."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import compute_cosine_basis


def invert_half_spectrum(spectrum: Tensor, nx: int) -> Tensor:
    """Return `irfft2` of `spectrum` (..., ny, columns), as the CPU and ONNX define it.

    They ignore the imaginary parts of each row's zero and Nyquist frequencies. cuFFT's result is
    undefined unless those are zero.
    """
    rows = torch.fft.ifft(spectrum, dim=-2)
    if rows.is_cuda:
        frequencies = torch.arange(rows.shape[-1], device=rows.device)
        rows = torch.complex(rows.real, rows.imag * (2 * frequencies % nx != 0))
    return torch.fft.irfft(rows, n=nx)


class SpectralConv2d(nn.Module):
    """The Fourier layer of a Fourier neural operator (FNO), in a form that exports to ONNX.

    It multiplies each of the lowest 2·modes[0] × modes[1] frequency bins by a complex matrix and
    sets the other bins to zero. ONNX has no complex numbers, so the weights are real pairs.

    Args:
        inputs: Number of input channels.
        outputs: Number of output channels.
        modes: Number of retained frequencies along (rows, columns). Along the rows, this many are
            retained of both the non-negative and the negative frequencies.

    Attributes:
        weight: `torch.view_as_real` of the usual complex tensor of shape
            (inputs, outputs, 2·modes[0], modes[1]), with the non-negative row frequencies first.
    """

    def __init__(self, inputs: int, outputs: int, modes: tuple[int, int]) -> None:
        super().__init__()
        self.modes = modes
        shape = inputs, outputs, 2 * modes[0], modes[1], 2
        self.weight = nn.Parameter(torch.randn(shape) / (2 * inputs) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer.

        Args:
            x: Tensor of shape (batch, inputs, ny, nx).

        Returns:
            Tensor of shape (batch, outputs, ny, nx).

        Raises:
            ValueError: If `modes` exceeds (ny // 2, nx // 2 + 1).
        """
        (rows, columns), (ny, nx) = self.modes, x.shape[-2:]
        if 2 * rows > ny or columns > nx // 2 + 1:
            raise ValueError(
                f"SpectralConv2d: {self.modes} modes do not fit {ny} × {nx} cells; "
                f"expected `modes` of at most {(ny // 2, nx // 2 + 1)}"
            )
        spectrum = torch.view_as_real(torch.fft.rfft2(x))[:, :, :, :columns]
        low_modes = torch.cat([spectrum[:, :, :rows], spectrum[:, :, -rows:]], dim=2)

        def multiply_parts(input_part: int, weight_part: int) -> Tensor:
            """Multiply the real (0) or imaginary (1) parts of the input and the weights."""
            factors = low_modes[..., input_part], self.weight[..., weight_part]
            return torch.einsum("biyx,ioyx->boyx", *factors)

        real = multiply_parts(0, 0) - multiply_parts(1, 1)
        imaginary = multiply_parts(0, 1) + multiply_parts(1, 0)
        product = torch.stack([real, imaginary], dim=-1)
        non_negative_rows = F.pad(product[:, :, :rows], (0, 0, 0, 0, 0, ny - 2 * rows))
        padded = torch.cat([non_negative_rows, product[:, :, rows:]], dim=2)
        padded = F.pad(padded, (0, 0, 0, nx // 2 + 1 - columns))
        padded = torch.view_as_complex(padded.contiguous())
        if padded.is_cuda:
            return invert_half_spectrum(padded, nx)
        return torch.fft.irfft2(padded, s=(ny, nx))


class CosineConv2d(nn.Module):
    """A real matrix for each of the lowest modes of a separable basis, initially the DCT-II.

    The transforms are small matrix products, which are faster than an FFT at these sizes and
    assume no periodicity. They are learned, so that the layer can also express derivatives.
    """

    def __init__(self, width: int, grid_size: tuple[int, int], modes: int) -> None:
        super().__init__()
        rows, columns = (compute_cosine_basis(min(modes, cells), cells) for cells in grid_size)
        self.rows_in, self.rows_out = nn.Parameter(rows), nn.Parameter(rows.T.contiguous())
        self.columns_in = nn.Parameter(columns.T.contiguous())
        self.columns_out = nn.Parameter(columns)
        self.mixing = nn.Parameter(torch.zeros(len(rows) * len(columns), width, width))

    def forward(self, x: Tensor) -> Tensor:
        modes = self.rows_in @ (x @ self.columns_in)
        mixed = modes.flatten(2).permute(2, 0, 1) @ self.mixing
        return (self.rows_out @ mixed.permute(1, 2, 0).reshape(modes.shape)) @ self.columns_out
