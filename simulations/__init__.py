"""Simulates whole federations: partitions, engines, comparisons, reports and synthetic traffic."""
