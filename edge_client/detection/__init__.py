"""The detector, which turns flows into alerts. It imports neither torch nor Flower.

`detector.py` reads files, a pipe or growing logs. A `LogPipeline` for each source encodes its
flows, scores them with the `LoadedModel`, groups the flagged ones and builds events. On a node,
`learning.py` also refits the site's baseline from the scored flows.
"""
