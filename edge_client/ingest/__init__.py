"""Reads files and live logs into flows. It imports neither torch nor Flower.

Start at `reading.read_flows`, which returns a `FlowTable`. A file passes through these parts:

1. ``formats/`` opens it, and parses it into batches of cells.
2. ``datasets/`` recognises its data set from the columns. New data sets are added there.
3. ``planning`` chooses the files to read and the features that they share.
4. ``extraction/`` turns cells into features, times, hosts and labels.
5. ``labelling/`` labels the remaining flows from an operator's rules and Suricata's alerts.
6. ``building`` writes the arrays, and ``order`` decides whether the rows are in capture order.
7. ``store`` and ``cache`` keep the table on disk, and ``sampling`` applies ``--max-rows``.

``live/`` follows growing logs with the same parsers. ``audit`` and ``leaks`` report what could
inflate a model's scores, and ``limits`` bounds what a file may hold.
"""
