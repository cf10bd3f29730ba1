"""Models that answer questions. Needs torch and transformers only."""
