"""The cloud tier: a Flower ServerApp that leads a run through its phases."""
