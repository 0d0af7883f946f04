"""PyTorch operator cases. The value and the VJP of each are checked on every executor."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import fft, nn
from torch.nn import functional as F

from bench.speed.workloads import replace_constant_parameters
from ldps_export.networks.presets import CompactDeepONet, CompactViT
from support.complete_networks import FNO, DeepONet, UNet, ViT, build_decoder

IMAGE_SHAPE = (1, 3, 7, 5)
LARGE_IMAGE_SHAPE = (1, 6, 9, 11)
TOKENS_SHAPE = (1, 5, 6)
SIGNAL_SHAPE = (1, 3, 13)
STEP_COUNT = 11
LONG_INDICES = torch.randint(1301, (1201,), generator=torch.Generator().manual_seed(0))
SURROGATES = {
    "vit-preset": CompactViT(patch=4, width=12, heads=3, hidden=20, depth=2),
    "deeponet-preset": CompactDeepONet(patch=2, channels=3, width=10, basis=7),
}


class Case(NamedTuple):
    name: str
    function: Callable  # takes x, and the step index t if `takes_step`
    shape: tuple[int, ...] = IMAGE_SHAPE
    exporters: tuple[str, ...] = ("dynamo", "torchscript")
    opset: int = 20
    takes_step: bool = False
    dynamic_batch: bool = False


DYNAMO_ONLY, TORCHSCRIPT_ONLY = ("dynamo",), ("torchscript",)


def generate_weights(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


def randomize_parameters(module):
    """Randomise `module`: a norm starts as the identity, which hides a missing scale or shift."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(
                torch.rand_like(tensor) + 0.5 if "var" in name else torch.randn_like(tensor)
            )
    return module


def make_resize(**options):
    return lambda x: F.interpolate(x, **options)


def wrap_complex_output(transform):
    return lambda x: torch.view_as_real(transform(x))


def wrap_complex_input(transform):
    return lambda x: transform(torch.view_as_complex(x))


def assign_slice(x):
    y = x.clone()
    y[:, 1:, 2:5, ::2] = x[:, :2, :3, :3].tanh()
    return y


def make_attention(**options):
    return lambda x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), **options)


def multiply_spectrum_corners(x):
    """Read two corners that cannot merge, so that the transform is truncated for both consumers."""
    spectrum = torch.view_as_real(fft.rfft2(x))
    return spectrum[:, :, :2, :3].tanh() * spectrum[:, :, -2:, :3].sin()


WEIGHT_5X3 = generate_weights(5, 3)
WEIGHT_6X3 = generate_weights(6, 3)
WEIGHT_3X5X5 = generate_weights(3, 5, 5)
WEIGHT_3X6X5 = generate_weights(3, 6, 5)
CHANNEL_WEIGHT = generate_weights(3, 1, 1)
TABLE = generate_weights(STEP_COUNT, 3)
MASK = generate_weights(7, 7)
INDICES = torch.tensor([4, 0, 0, 2])

with torch.random.fork_rng():
    torch.manual_seed(0)
    CASES = [
        # Element-wise
        Case(
            "arithmetic",
            lambda x: (x * x.flip(2) - 2) / (3 + x.abs()) - (-x) + CHANNEL_WEIGHT / (4 + x.sin()),
        ),
        Case("broadcast", lambda x: x[:, :1] * x[:, :, :1] + x[..., 2:3] / (2 + x[:, :, :1].cos())),
        Case("exp-log-sqrt", lambda x: (x.exp() + 1).log().sqrt() + (x * x + 1).rsqrt()),
        Case("erf-tanh-sigmoid", lambda x: x.erf() + x.tanh() * x.sigmoid()),
        Case("tan-log1p", lambda x: (x.tanh()).tan() + x.abs().log1p() + (x + 9).reciprocal()),
        Case(
            "hyperbolic", lambda x: x.sinh() + 0.3 * x.cosh() + x.expm1(), IMAGE_SHAPE, DYNAMO_ONLY
        ),
        Case("steps", lambda x: x * (x.floor() + 2 * x.ceil() + x.sign()) + x.remainder(0.7)),
        Case(
            "max-min", lambda x: torch.maximum(x, x.flip(3) / 2) + torch.minimum(x, CHANNEL_WEIGHT)
        ),
        Case("clip", lambda x: x.clamp(-0.5, 0.8) + x.clamp(min=0.2) + F.relu6(4 * x)),
        Case("where", lambda x: torch.where((x > 0) & ~(x >= 1) | (x < -1), x * x, x.sin())),
        Case("masks", lambda x: x * ((x <= 0.3) ^ (x.floor() == 0)).float() + x.isnan()),
        Case("integer-powers", lambda x: x**2 + x**3 + x**5 / 9 + (x * x + 1) ** -2),
        Case(
            "powers", lambda x: (x * x + 1) ** 1.5 + (x * x + 1) ** -0.3 + 2**x + x.exp() ** x.sin()
        ),
        Case("relu", lambda x: F.relu(x) + F.relu(x * (x > 0))),
        Case("leaky", nn.Sequential(nn.LeakyReLU(0.2), randomize_parameters(nn.PReLU(3)))),
        Case("elu", lambda x: F.elu(x, 0.7) + F.selu(x) + F.celu(x, 1.3)),
        Case("hard", lambda x: F.hardswish(3 * x) + F.hardsigmoid(3 * x) + F.hardtanh(x)),
        Case("soft", lambda x: F.softplus(3 * x) + F.mish(x) + F.softsign(x)),
        Case("silu", F.silu),
        Case("gelu", F.gelu),
        Case("gelu-by-erf", lambda x: F.gelu(2 * x), IMAGE_SHAPE, TORCHSCRIPT_ONLY, 13),
        Case("gelu-tanh", nn.GELU("tanh")),
        Case(
            "saturated",
            lambda x: F.silu(60 * x) + F.gelu(60 * x) + F.elu(60 * x) + F.softplus(60 * x),
        ),
        Case("identity", lambda x: x + 0, IMAGE_SHAPE, TORCHSCRIPT_ONLY),
        Case("constant", lambda x: (x > 99) + CHANNEL_WEIGHT, IMAGE_SHAPE, TORCHSCRIPT_ONLY),
        # Convolutions
        Case("conv", nn.Conv2d(3, 5, 3, padding=1)),
        Case("conv-pointwise", nn.Conv2d(6, 19, 1, bias=False), LARGE_IMAGE_SHAPE),
        Case(
            "conv-strided",
            nn.Conv2d(6, 5, (3, 2), stride=(2, 3), padding=(1, 0)),
            LARGE_IMAGE_SHAPE,
        ),
        Case(
            "conv-dilated", nn.Conv2d(6, 4, 3, dilation=(2, 3), padding=(3, 1)), LARGE_IMAGE_SHAPE
        ),
        Case("conv-grouped", nn.Conv2d(6, 4, 3, stride=2, groups=2), LARGE_IMAGE_SHAPE),
        Case("conv-depthwise", nn.Conv2d(6, 6, 3, padding=1, groups=6), LARGE_IMAGE_SHAPE),
        Case("conv-same", nn.Conv2d(3, 2, (2, 4), padding="same")),
        Case("conv-circular", nn.Conv2d(3, 2, 3, padding=1, padding_mode="circular")),
        Case("conv-padded", nn.Sequential(nn.ZeroPad2d((4, 0, 1, 3)), nn.Conv2d(3, 2, 2, 2))),
        Case("conv-1d", nn.Conv1d(3, 4, 4, stride=2, padding=3, dilation=2), SIGNAL_SHAPE),
        Case("conv-images", nn.Sequential(nn.Flatten(0, 1), nn.Conv2d(3, 2, 3)), (1, 2, 3, 5, 4)),
        Case("transposed", nn.ConvTranspose2d(3, 5, 4, stride=2, padding=1)),
        Case(
            "transposed-odd",
            nn.ConvTranspose2d(6, 4, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, (2, 1)),
            LARGE_IMAGE_SHAPE,
        ),
        Case("transposed-1d", nn.ConvTranspose1d(3, 2, 3, stride=2), SIGNAL_SHAPE),
        # Resizing, pooling and padding
        Case("nearest", make_resize(scale_factor=2)),
        Case("nearest-sized", make_resize(size=(10, 3))),
        Case("bilinear", make_resize(scale_factor=2, mode="bilinear")),
        Case("bilinear-corners", make_resize(size=(11, 8), mode="bilinear", align_corners=True)),
        Case("bilinear-down", make_resize(size=(4, 1), mode="bilinear"), LARGE_IMAGE_SHAPE),
        Case("bicubic", make_resize(size=(12, 4), mode="bicubic")),
        Case("linear-1d", make_resize(scale_factor=3, mode="linear"), SIGNAL_SHAPE),
        Case("max-pool", nn.MaxPool2d(2), LARGE_IMAGE_SHAPE),
        Case("max-pool-odd", nn.MaxPool2d((3, 2), 2, 1, (1, 2), ceil_mode=True), LARGE_IMAGE_SHAPE),
        Case(
            "max-pool-ties",
            lambda x: F.max_pool2d(x.floor() + (x - x.clamp(-99, 99)) + F.relu(x - 1), 3, 2, 1),
            LARGE_IMAGE_SHAPE,
        ),
        Case("average-pool", nn.AvgPool2d(2), (1, 3, 6, 10)),
        Case("average-pool-padded", nn.AvgPool2d(3, 2, 1, ceil_mode=True), (1, 3, 8, 5)),
        Case("average-pool-inside", nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
        Case(
            "adaptive-pool",
            lambda x: F.adaptive_avg_pool2d(x, (3, 1)) * F.adaptive_avg_pool2d(x, 1),
            LARGE_IMAGE_SHAPE,
        ),
        Case("pad-constant", lambda x: F.pad(x, (2, -1, 0, 3, 1, 0), value=0.5)),
        Case(
            "pad-modes",
            lambda x: sum(
                F.pad(x, (1, 2, 3, 0), mode) * len(mode)
                for mode in ("reflect", "replicate", "circular")
            ),
        ),
        Case("pixel-shuffle", nn.PixelShuffle(2), (1, 12, 3, 5)),
        Case("pixel-unshuffle", nn.PixelUnshuffle(3), (1, 2, 6, 9)),
        # Normalisation and reductions
        Case(
            "batch-norm",
            nn.Sequential(
                nn.Conv2d(3, 4, 2),
                randomize_parameters(nn.BatchNorm2d(4)),
                nn.Tanh(),
                randomize_parameters(nn.BatchNorm2d(4)),
            ),
        ),
        Case("group-norm", randomize_parameters(nn.GroupNorm(2, 6)), LARGE_IMAGE_SHAPE),
        Case(
            "group-norm-21",
            randomize_parameters(nn.GroupNorm(3, 6)),
            LARGE_IMAGE_SHAPE,
            DYNAMO_ONLY,
            21,
        ),
        Case("group-norm-one", nn.GroupNorm(1, 3, affine=False), SIGNAL_SHAPE),
        Case("instance-norm", randomize_parameters(nn.InstanceNorm2d(3, affine=True))),
        Case("layer-norm", randomize_parameters(nn.LayerNorm(6)), TOKENS_SHAPE),
        Case("layer-norm-plane", randomize_parameters(nn.LayerNorm((7, 5)))),
        Case(
            "layer-norm-13",
            randomize_parameters(nn.LayerNorm(6)),
            TOKENS_SHAPE,
            TORCHSCRIPT_ONLY,
            13,
        ),
        Case("rms-norm", randomize_parameters(nn.RMSNorm(6, 1e-3)), TOKENS_SHAPE, DYNAMO_ONLY, 23),
        Case("unit-norm", lambda x: F.normalize(x) + x / x.norm(1, 2, True)),
        Case("softmax", lambda x: x.softmax(1) + (30 * x).softmax(-1) + x.log_softmax(2)),
        Case("sum-mean", lambda x: x.sum((1, 3))[:, None, :, None] * x.mean(2, True) + x.mean()),
        Case("sum-13", lambda x: x.sum(1) * x.mean(1), IMAGE_SHAPE, TORCHSCRIPT_ONLY, 13),
        Case("extremes", lambda x: x.amax((2, 3)) * x.amin((2, 3)) + x.logsumexp((2, 3))),
        Case(
            "variance",
            lambda x: x / x.std(1, keepdim=True) + x.var((2, 3), keepdim=True),
            LARGE_IMAGE_SHAPE,
        ),
        Case("cumsum", lambda x: x.cumsum(2)),
        # Products
        Case("linear", nn.Sequential(nn.Linear(5, 9), nn.Linear(9, 2))),
        Case("gemm", nn.Sequential(nn.Flatten(), nn.Linear(105, 7), nn.Dropout())),
        Case("matmul", lambda x: x @ x.transpose(2, 3).sin()),
        Case(
            "matmul-broadcast",
            lambda x: (
                WEIGHT_6X3.T @ (x[:, :1, :6] @ WEIGHT_3X5X5) + (x[0, 0] @ WEIGHT_5X3[:, 0])[:5]
            ),
        ),
        Case("einsum-channels", lambda x: torch.einsum("bchw,oc->bohw", x, WEIGHT_6X3)),
        Case(
            "einsum-three",
            lambda x: torch.einsum("...hW,cvW,...cgW->...cvg", x[:, 0], WEIGHT_3X6X5, x),
        ),
        Case(
            "einsum-one",
            lambda x: torch.einsum("bcii->bi", x[:, :, :5]) * torch.einsum("bchw->bw", x),
        ),
        Case("einsum-outer", lambda x: torch.einsum("bi,bj", x[:, 0, 0], x[:, 1, :, 0])),
        Case("attention", make_attention()),
        Case("attention-causal", make_attention(is_causal=True, scale=0.3)),
        Case("attention-23", make_attention(is_causal=True), IMAGE_SHAPE, DYNAMO_ONLY, 23),
        Case(
            "attention-23-mask", make_attention(attn_mask=MASK > -1), IMAGE_SHAPE, DYNAMO_ONLY, 23
        ),
        # Fourier transforms
        Case("rfft2", wrap_complex_output(fft.rfft2), (1, 2, 5, 6), DYNAMO_ONLY),
        Case(
            "rfft-resized",
            wrap_complex_output(lambda x: fft.rfft(fft.irfft(fft.rfft(x, 9), 6), norm="ortho")),
            SIGNAL_SHAPE,
            DYNAMO_ONLY,
        ),
        Case(
            "fft-ifft",
            wrap_complex_output(wrap_complex_input(lambda x: fft.ifft(fft.fft(x, dim=1), dim=2))),
            (1, 3, 7, 2),
            DYNAMO_ONLY,
        ),
        Case("irfft2-even", wrap_complex_input(fft.irfft2), (1, 2, 5, 4, 2), DYNAMO_ONLY),
        Case(
            "irfft2-odd",
            wrap_complex_input(lambda x: fft.irfft2(x, (5, 7))),
            (1, 2, 5, 4, 2),
            DYNAMO_ONLY,
        ),
        Case("unshared-corners", multiply_spectrum_corners, LARGE_IMAGE_SHAPE, DYNAMO_ONLY),
        # Shapes and indices
        Case("reshape", lambda x: x.permute(2, 0, 3, 1).reshape(5, -1).tanh().T.reshape(1, 3, -1)),
        Case("slice", lambda x: x[:, 1:, ::3, -4:-1] * x[:, :2, 1:4, 0, None]),
        Case(
            "split",
            lambda x: math.prod(x.chunk(3, 1))[:, :, :4] + x[:, :2].split([4, 5], 2)[0],
            LARGE_IMAGE_SHAPE,
        ),
        Case("unbind", lambda x: torch.stack(x.unbind(1)[::-1], -1)),
        Case("gather", lambda x: x[..., INDICES] * x.gather(3, INDICES.expand(1, 3, 7, 4).flip(3))),
        Case("gather-points", lambda x: x[:, :, INDICES, INDICES.flip(0)]),
        Case("gather-long-axis", lambda x: x[..., LONG_INDICES] * x[..., 2:1203], (1, 2, 1301)),
        Case("roll", lambda x: x.roll((2, -1), (2, 3))),
        Case("assign", assign_slice),
        Case(
            "concat",
            lambda x: torch.cat(
                [x.sin(), CHANNEL_WEIGHT.expand(1, 3, 7, 2), x, torch.zeros_like(x)], 3
            ),
        ),
        Case(
            "expand-tile",
            lambda x: x[:, :1].expand(-1, 6, -1, -1).repeat(1, 1, 2, 1) * x.repeat(1, 2, 2, 1),
        ),
        Case("triangle", lambda x: x.triu(1) + 2 * x.tril(-2)),
        Case(
            "long-axis",
            lambda x: x.flatten(1)[:, 16384:49152:2],
            (1, 1, 256, 256),
            TORCHSCRIPT_ONLY,
        ),
        # Functions of the diffusion step
        Case("step-table", lambda x, t: x * TABLE[t.long()][:, :, None, None], takes_step=True),
        Case(
            "step-indexed",
            lambda x, t: (
                x * TABLE[:, 0][t.long(), None, None, None] + TABLE[:, 1].gather(0, t.long())
            ),
            takes_step=True,
        ),
        Case("step-integer", lambda x, t: x * (t.long() // 3 + t.long() % 4 + 1), takes_step=True),
        Case(
            "step-channel",
            lambda x, t: torch.cat([x, t.view(-1, 1, 1, 1).expand_as(x)], 1).sin(),
            takes_step=True,
        ),
        # Complete networks
        Case("unet", UNet(), (1, 3, 6, 10), takes_step=True, dynamic_batch=True),
        Case("decoder", build_decoder(), (1, 3, 5, 3), dynamic_batch=True),
        Case("vit", ViT(15), (1, 1, 6, 10), dynamic_batch=True),
        Case("deeponet", DeepONet(35), (1, 1, 7, 5), dynamic_batch=True),
        *(
            Case(
                name,
                replace_constant_parameters(preset.build((2, 13, 22), 3)),
                (1, 2, 13, 22),
                DYNAMO_ONLY,
                dynamic_batch=True,
            )
            for name, preset in SURROGATES.items()
        ),
        *(
            Case(
                f"fno-{variant}",
                FNO(variant=variant),
                (1, 1, 13, 10),
                DYNAMO_ONLY,
                dynamic_batch=True,
            )
            for variant in ("assign", "pad", "concat", "separate")
        ),
    ]

CASES_BY_NAME = {case.name: case for case in CASES}
