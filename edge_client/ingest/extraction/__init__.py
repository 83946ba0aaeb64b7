"""From batches of cells to features, times, hosts and labels."""
