"""One package for each kind of run. Each owns its planning, tables, findings and page."""
