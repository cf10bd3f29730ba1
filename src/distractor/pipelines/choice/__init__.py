"""Multiple choice: encodings, models and studies."""
