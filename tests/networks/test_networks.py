"""The autoencoders, denoisers and Fourier layers, and their ONNX export."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from ldps_export import SpectralConv2d, export_onnx
from ldps_export.networks import presets
from ldps_export.networks.denoiser import LatentGaussian
from ldps_export.networks.diffusion import ALPHA_BAR
from ldps_export.networks.surrogate import Surrogate


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def randomize_weights(network):
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.1)
    return network


def test_paper_presets_have_published_parameter_counts():
    field_shape, latent_shape = (1, 128, 128), (4, 16, 16)
    assert presets.PaperAutoencoder().get_latent_shape(field_shape) == latent_shape
    for network, expected_millions in (
        (presets.PaperDenoiser().build(latent_shape), 5),
        (presets.PaperAutoencoder().build_decoder(field_shape), 2),
        (presets.PaperSurrogate().build(field_shape), 4.2),
    ):
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        assert parameter_count / 1e6 == pytest.approx(expected_millions, rel=0.17)


@pytest.mark.parametrize("field_shape", [(1, 40, 20), (3, 21, 50)])
@pytest.mark.parametrize(
    ("autoencoder", "denoiser", "surrogate"),
    [
        (presets.CompactAutoencoder(), presets.CompactDenoiser(), presets.CompactSurrogate()),
        (
            presets.PaperAutoencoder(channels=3, widths=(13, 10, 7), blocks=1),
            presets.PaperDenoiser(widths=(5, 12, 17), attention=True),
            presets.PaperSurrogate(width=5, projection=7),
        ),
    ],
    ids=["compact", "paper"],
)
def test_output_shapes_match_any_grid(field_shape, autoencoder, denoiser, surrogate):
    latent_shape, fields = autoencoder.get_latent_shape(field_shape), torch.randn(2, *field_shape)
    z, _ = autoencoder.build_encoder(field_shape)(fields).chunk(2, dim=1)
    assert z.shape[1:] == latent_shape
    assert denoiser.build(latent_shape, 4)(z, torch.tensor([0.0, 999.0])).shape == z.shape
    assert autoencoder.build_decoder(field_shape)(z).shape == fields.shape
    assert surrogate.build(field_shape, 2)(fields).shape == (2, 2, *field_shape[1:])


def test_untrained_patch_autoencoder_with_all_modes_is_identity():
    preset, fields = presets.CompactAutoencoder(channels=9, patch=3), torch.randn(3, 1, 5, 9)
    z, _ = preset.build_encoder(fields.shape[1:])(fields).chunk(2, dim=1)
    torch.testing.assert_close(preset.build_decoder(fields.shape[1:])(z), fields)


def test_facies_decoder_preserves_latent_for_any_weights():
    preset, z = presets.FaciesAutoencoder(), torch.randn(4, 4, 2, 3)
    decoder, encoder = preset.build_decoder((1, 16, 24)), preset.build_encoder((1, 16, 24))
    initial_fields = decoder(z)
    fields = randomize_weights(decoder)(z)
    assert not torch.allclose(fields, initial_fields, atol=0.01)
    torch.testing.assert_close(encoder(fields)[:, :4], z)


def test_surrogate_satisfies_scaling_law_for_any_weights():
    field_shape = 1, 16, 24
    surrogate = Surrogate(
        randomize_weights(presets.CompactSurrogate().build(field_shape)), field_shape
    )
    fields = torch.randn(2, *field_shape)
    torch.testing.assert_close(
        surrogate(fields + 3) * np.exp(3), surrogate(fields), rtol=1e-4, atol=0
    )


def test_gaussian_fit_recovers_components_and_tail_variance():
    rotation = torch.linalg.qr(torch.randn(6, 6))[0]
    latents = 5 + (torch.randn(20_000, 6) * torch.tensor([3, 2, 0.1, 0.1, 0.1, 0.1])) @ rotation
    gaussian = LatentGaussian.fit(latents, rank=2)
    np.testing.assert_allclose([*gaussian.variance, gaussian.tail], [9, 4, 0.01], rtol=0.05)
    np.testing.assert_allclose((gaussian.basis @ rotation[:2].T).abs(), np.eye(2), atol=0.03)
    np.testing.assert_allclose(gaussian.mean, 5, atol=0.1)


@pytest.mark.parametrize("step", [0, 30, 999])
def test_denoiser_equals_gaussian_posterior_plus_whitened_residual(step):
    latent_shape, size = (2, 2, 3), 12
    basis = torch.linalg.qr(torch.randn(size, 3))[0].T
    gaussian = LatentGaussian(
        torch.randn(size), basis, torch.tensor([9, 2, 0.1]), torch.tensor(1e-3)
    )
    denoiser = presets.CompactDenoiser().build(latent_shape, 3)
    denoiser.set_gaussian(gaussian)
    z, t = torch.randn(1, *latent_shape), torch.tensor([float(step)])

    mean, basis, variance, tail = (tensor.double() for tensor in gaussian)
    alpha_bar, identity = ALPHA_BAR[step], torch.eye(size).double()
    covariance = basis.T @ torch.diag(variance - tail) @ basis + tail * identity
    precision = torch.linalg.inv(alpha_bar * covariance + (1 - alpha_bar) * identity)
    epsilon = (1 - alpha_bar).sqrt() * precision @ (z.flatten() - alpha_bar.sqrt() * mean)
    with torch.no_grad():
        np.testing.assert_allclose(denoiser(z, t).flatten(), epsilon, atol=1e-4)
        denoiser.unet.head.bias[0] = 1  # the residual is now 1 in the first channel
        values, vectors = torch.linalg.eigh(identity - (1 - alpha_bar) * precision)
        shift = (vectors * values.sqrt() @ vectors.T)[:, :6].sum(1)
        np.testing.assert_allclose(denoiser(z, t).flatten(), epsilon + shift, atol=1e-4)


def apply_complex_spectral_layer(layer, x):
    """Reference implementation of `layer` with complex tensors, as in the usual FNO code."""
    (rows, columns), weight = layer.modes, torch.view_as_complex(layer.weight)
    spectrum = torch.fft.rfft2(x)
    output = torch.zeros(len(x), weight.shape[1], *spectrum.shape[2:], dtype=torch.cfloat)
    for row_slice in slice(None, rows), slice(-rows, None):
        low_modes = spectrum[:, :, row_slice, :columns]
        output[:, :, row_slice, :columns] = torch.einsum(
            "bixy,ioxy->boxy", low_modes, weight[:, :, row_slice]
        )
    return torch.fft.irfft2(output, s=x.shape[-2:])


@pytest.mark.parametrize("size", [(10, 12), (7, 9), (6, 6)])
def test_spectral_layer_matches_complex_reference(size):
    layer, x = SpectralConv2d(3, 2, (3, 4)), torch.randn(2, 3, *size)
    torch.testing.assert_close(layer(x), apply_complex_spectral_layer(layer, x))


def test_too_many_modes_are_rejected():
    with pytest.raises(ValueError, match="modes do not fit"):
        SpectralConv2d(1, 1, (3, 2))(torch.zeros(1, 1, 5, 8))


def test_export_has_dynamic_batch_and_no_source_paths(tmp_path):
    network = nn.Sequential(SpectralConv2d(2, 3, (2, 3)), nn.Dropout())
    graph = export_onnx(network, torch.zeros(1, 2, 8, 16), path=tmp_path / "fno.onnx")
    assert network.training
    assert b".py" not in graph
    session, x = onnxruntime.InferenceSession(tmp_path / "fno.onnx"), torch.randn(3, 2, 8, 16)
    [result] = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    np.testing.assert_allclose(result, network.eval()(x).detach(), atol=1e-5)
