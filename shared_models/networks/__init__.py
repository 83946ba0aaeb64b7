"""The networks and their training step. Imports no Flower."""
