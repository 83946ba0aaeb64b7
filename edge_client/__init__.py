"""The edge tier: a Flower ClientApp on one box's own flows."""
