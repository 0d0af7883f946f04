"""The ViT and the DeepONet: their definitions, their training, and their compiled VJPs."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from bench.speed.workloads import replace_constant_parameters
from ldps_engine import Engine, InputError
from ldps_export import train
from ldps_export.config import load_config
from ldps_export.darcy import DarcySolution
from ldps_export.data import prior_fields
from ldps_export.networks import presets

FNO_PRESET = '{ preset = "compact", patch = 4, width = 12, hidden = 12, modes = 3, depth = 1 }'
FIELD_SHAPE = 2, 13, 22


def test_paper_presets_have_published_parameter_counts():
    for preset, expected_millions in (presets.PaperViT(), 6.0), (presets.PaperDeepONet(), 1.3):
        parameter_count = sum(
            parameter.numel() for parameter in preset.build((1, 128, 128)).parameters()
        )
        assert parameter_count / 1e6 == pytest.approx(expected_millions, rel=0.02)


def test_vit_matches_pytorch_transformer_on_patches():
    torch.manual_seed(0)
    vit = replace_constant_parameters(
        presets.CompactViT(patch=4, width=12, heads=3, depth=1).build(FIELD_SHAPE, 3)
    )
    [block], field = vit.blocks, torch.randn(2, *FIELD_SHAPE)
    layer = nn.TransformerEncoderLayer(12, 3, 128, 0, "gelu", batch_first=True, norm_first=True)
    layer.norm1, qkv = block.qkv
    layer.norm2, layer.linear1, _, layer.linear2 = block.perceptron
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = qkv.weight, qkv.bias
    layer.self_attn.out_proj = block.project
    patches = F.unfold(F.pad(field, (0, 2, 0, 3), mode="replicate"), 4, stride=4).mT
    tokens = F.linear(patches, vit.lift.weight.flatten(1), vit.lift.bias) + vit.position
    expected = F.fold(vit.project(layer(tokens)).mT, (16, 24), 4, stride=4)[..., :13, :22]
    torch.testing.assert_close(vit(field), expected)


def test_deeponet_output_rank_equals_basis_size():
    torch.manual_seed(0)
    network = replace_constant_parameters(
        presets.CompactDeepONet(patch=2, basis=5).build(FIELD_SHAPE, 3)
    )
    states = network(torch.randn(20, *FIELD_SHAPE)).detach()
    assert states.shape == (20, 3, 13, 22)
    assert np.linalg.matrix_rank(states.reshape(60, -1), rtol=1e-4) == 5


@pytest.mark.parametrize(
    "network",
    [
        '{ preset = "vit", patch = 4, width = 16, heads = 2, hidden = 16, depth = 1 }',
        '{ preset = "deeponet", patch = 2, channels = 4, width = 32, basis = 16 }',
    ],
    ids=["vit", "deeponet"],
)
def test_trained_surrogate_approximates_solver(write_tiny_config, tmp_path, network):
    path = write_tiny_config(FNO_PRESET, network)
    text = path.read_text().replace("cases = 2", "cases = 0")
    path.write_text(text.replace("runs = 64", "runs = 200").replace("s = 100,", "s = 200,"))
    config, engine = load_config(path), Engine(train(path, tmp_path / "tiny.ldps", workers=1))
    fields = prior_fields(config, "test")[:, 0].numpy()
    heads = np.array([DarcySolution(field, config.grid).head for field in fields])

    def compute_error(estimate):
        return np.mean(np.std(estimate - heads, (1, 2), mean=0) / np.std(heads, (1, 2), mean=0))

    uniform_field_head = DarcySolution(0 * fields[0], config.grid).head
    baseline_heads = uniform_field_head * np.exp(-fields.mean((1, 2), keepdims=True))
    assert compute_error(engine.forward(fields)) < compute_error(baseline_heads) / 3


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ('{ preset = "vit", width = 30 }', "multiple of `heads`.*surrogate.network"),
        ('{ preset = "paper-vit", modes = 3 }', "unknown field `modes`"),
        ('{ preset = "vit", patch = 1, heads = 4096, width = 4096 }', "raise `patch`"),
        ('{ preset = "deeponet", basis = 1000000 }', "lower `width` or `basis`"),
    ],
)
def test_invalid_sizes_are_rejected_before_training(write_tiny_config, network, message):
    with pytest.raises(InputError, match=message):
        load_config(write_tiny_config(FNO_PRESET, network))


@pytest.mark.parametrize("preset", ["vit", "deeponet"])
def test_default_patch_size_follows_site_grid(write_tiny_config, preset):
    path = write_tiny_config(FNO_PRESET, f'{{ preset = "{preset}" }}')
    path.write_text('field = { transform = "log10" }' + path.read_text())
    assert load_config(path).surrogate.network.patch == 2
