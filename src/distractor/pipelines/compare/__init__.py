"""Compare audits, and gate a release."""
