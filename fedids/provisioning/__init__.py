"""From one `federation.yaml` to a CA and a folder for each node."""
