"""Federated intrusion detection for IoT networks."""
