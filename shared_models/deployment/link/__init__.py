"""The link: one gRPC stream for each child, under mutual TLS. It only moves messages."""

import os

# gRPC would log each failed handshake in its own words. The link explains them instead.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
