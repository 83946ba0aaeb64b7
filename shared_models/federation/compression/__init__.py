"""Compresses the messages on a hop. Other code sees only whole requests and replies."""
