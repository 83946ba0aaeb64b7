"""Runs the same data through several models and arms, and says what the differences mean."""
