"""Components shared by all run kinds: manifest, lifecycle and staged questions."""
