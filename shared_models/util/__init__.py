"""Small helpers that know nothing of flows, models or federations."""
