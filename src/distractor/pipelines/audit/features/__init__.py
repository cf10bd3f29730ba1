"""Passage features that need no reader."""
