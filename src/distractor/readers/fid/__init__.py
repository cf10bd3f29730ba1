"""Fusion-in-Decoder (FiD) readers of the T5 family."""
