"""Find the retrieved passages that mislead a question-answering reader."""
