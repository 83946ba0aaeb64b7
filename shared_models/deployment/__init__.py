"""What every deployed node has: its folder, identity, status, models and children."""
