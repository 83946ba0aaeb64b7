"""Labels for flows that have none, from what an operator has."""
