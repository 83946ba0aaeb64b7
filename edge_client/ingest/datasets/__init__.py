"""Declarative descriptions of the known data sets, and how a file is matched to one."""
