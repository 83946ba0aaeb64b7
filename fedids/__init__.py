"""Federated intrusion detection for IoT networks. Every command is also a function here."""

from fedids.api import demo, evaluate, inspect, simulate
from shared_models.errors import InputError, RunError

__version__ = "0.1.0"
__all__ = ["InputError", "RunError", "demo", "evaluate", "inspect", "simulate"]
