"""Models whose forward model is the runtime's flow solver. Only `learned_prior` needs PyTorch."""
