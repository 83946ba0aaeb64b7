"""Creates a CA and a folder for each node from one `federation.yaml`."""
