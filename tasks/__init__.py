"""Prefect tasks: thin wrappers that take keys and call the library."""
