"""The flows and alerts that an edge keeps of the logs that it follows."""
