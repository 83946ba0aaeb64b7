"""The self-contained page that each run ends with."""
