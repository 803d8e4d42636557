"""Eager, TorchInductor and kfuse on whole jobs, side by side. docs/scoreboard.md has the method."""
