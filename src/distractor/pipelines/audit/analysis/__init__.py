"""An audit's tables, from its published rows."""
