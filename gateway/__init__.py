"""The gateway tier: a client to the cloud and a server to its edges."""
