"""The families of models, each of which implements `federation.family.ModelFamily`.

`registry.py` lists them, and finds the one that a model belongs to.
"""
