"""Trains several models in several arms on the same data, and tests their differences."""
