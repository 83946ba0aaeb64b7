"""The settings of a run, and reading them from YAML."""
