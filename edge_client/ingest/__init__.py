"""From files and logs to a flow table. It imports neither torch nor Flower."""
