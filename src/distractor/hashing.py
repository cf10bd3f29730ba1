"""Content hashes. Run directories store them, so their definition is part of the format."""

import hashlib
import json

_encode_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def hash_content(value: object) -> str:
    """Return 32 hex digits for any JSON value, independent of key order."""
    return hashlib.sha256(_encode_json(value).encode()).hexdigest()[:32]
