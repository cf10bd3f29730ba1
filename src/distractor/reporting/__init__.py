"""HTML pages, plots and number formatting."""
