"""Train Fusion-in-Decoder readers."""
