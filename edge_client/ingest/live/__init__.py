"""Flows as they arrive: from a growing log, a pipe, or a file that is read once."""
