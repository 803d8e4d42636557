"""Counts every kernel of many whole models, and ranks them; docs/counts.md says how."""
