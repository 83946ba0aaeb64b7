"""A site's own normal: fitted to its benign flows, on its own box. No torch, Flower or model."""
