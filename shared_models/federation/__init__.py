"""The federation's core, which knows no model: messages, phases, the round and aggregation.

`phase.py` and `family.py` are the two interfaces that the tiers are written against.
"""
