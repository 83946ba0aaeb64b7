"""The settings of a run, their presets, and the code that reads them from YAML."""
