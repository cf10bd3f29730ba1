"""Key-addressed file stores, on disk or on S3."""
