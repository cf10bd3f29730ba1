"""Decoder-only language models, which read all passages in one prompt."""
