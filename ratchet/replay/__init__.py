"""Runs goldens again: runner, worker, sidecar and harness."""
