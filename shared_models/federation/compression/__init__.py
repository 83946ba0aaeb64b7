"""Fewer bytes on a hop. The rest of the federation sees only whole requests and replies."""
