"""PyTorch modules reconstructed from a model file."""

import msgspec
import onnx
import torch
from torch import nn

from ldps_engine import Model
from ldps_export.config import Config
from ldps_export.networks.autoencoder import Decoder
from ldps_export.networks.surrogate import Surrogate


def load_torch_networks(model: Model) -> dict[str, nn.Module]:
    """Build the networks of `model`'s training configuration, frozen, with its ONNX weights."""
    config = msgspec.convert(model.manifest.provenance["config"], Config)
    field_shape = config.grid.shape
    modules: dict[str, nn.Module] = {
        "denoiser": config.denoiser.network.build(config.latent, config.denoiser.rank),
        "decoder": Decoder(config.autoencoder.network.build_decoder(field_shape)),
        "surrogate": Surrogate(config.surrogate.network.build(field_shape), config.state),
    }
    for name, module in modules.items():
        graph = onnx.load_from_string(model.graphs[name]).graph
        weights = {
            tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
            for tensor in graph.initializer
        }
        for node in graph.node:  # the exporter deduplicates equal biases
            if node.op_type == "Conv" and len(node.input) == 3:
                weights[node.input[1].removesuffix("weight") + "bias"] = weights[node.input[2]]
        module.load_state_dict({key: weights[key] for key in module.state_dict()})
        module.eval().requires_grad_(False)
    return modules
