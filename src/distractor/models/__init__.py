"""Checkpoints, devices, precision, kernels and the model cache."""
