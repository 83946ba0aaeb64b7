"""How a parent merges replies so that no child can take over."""
