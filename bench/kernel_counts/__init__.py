"""Counts what the kernels of each workload would do on an H100; docs/counts.md says how."""
