"""Labels the flows that a file leaves unlabelled.

``rules`` reads an operator's rules (``--rules``), ``alerts`` matches Suricata's alerts to flows
(``--alerts``), and ``labeller`` applies both in order of precedence.
"""
