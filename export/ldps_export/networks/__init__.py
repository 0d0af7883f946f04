"""The PyTorch networks, and the presets that configure their sizes.

Parameter and buffer names are part of the model format: stored weights are loaded by name.
"""
