"""Writes the self-contained HTML report of a run."""
