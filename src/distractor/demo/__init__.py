"""Sample data and settings for the demo commands."""
