"""How a parent merges its children's replies, so that no Byzantine child can take over.

`rules.py` lists the aggregation rules for weights. `sums.py` adds up everything else.
"""
