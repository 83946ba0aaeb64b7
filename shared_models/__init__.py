"""What every tier shares: flows, networks, the round, settings and the model folder."""
