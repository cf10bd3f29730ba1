"""The CLI. Each command parses its arguments, calls one flow and prints the result."""
