"""Experiments: pure functions that plan which contexts to evaluate."""
