"""Federated intrusion detection for IoT networks. Every command is also a function here."""

from fedids.api import compare, demo, evaluate, inspect, simulate
from fedids.operations import cloud, edge, gateway, provision, status
from shared_models.errors import InputError, RunError

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "RunError",
    "cloud",
    "compare",
    "demo",
    "edge",
    "evaluate",
    "gateway",
    "inspect",
    "provision",
    "simulate",
    "status",
]
