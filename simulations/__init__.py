"""Whole federations on one machine: partitions, engines and synthetic traffic."""
