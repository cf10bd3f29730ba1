"""Records, input files and answer matching."""
