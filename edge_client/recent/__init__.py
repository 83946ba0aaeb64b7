"""Bounded stores of the recent flows and alerts in the logs that an edge follows."""
