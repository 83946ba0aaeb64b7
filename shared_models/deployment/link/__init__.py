"""The link between a parent and its children: one gRPC stream each, under mutual TLS."""

import os

# gRPC would log each failed handshake in its own words. The link explains them instead.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
