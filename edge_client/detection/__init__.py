"""The detector: from flows to alerts. It imports neither torch nor Flower."""
