"""An audit's findings, figures, page and review sheet."""
