"""Flows in memory, and the steps that turn them into a model's input.

- ``table``: the `FlowTable` that `edge_client.ingest` reads from files.
- ``selection``: a subset of a table's rows, such as one edge's.
- ``splits``: holding rows out for validation or testing.
- ``windows``: grouping consecutive flows for the networks that look at several.
- ``host_counts``: features that count each host's recent flows.
- ``survey``: the statistics that edges send before training.
- ``encoder`` and ``classes``: the feature scaling and the class list, both built from the survey.
- ``spelling``: matching labels that are spelled differently.

This package imports neither torch nor Flower.
"""
