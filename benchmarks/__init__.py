"""Runs that are too long for CI. docs/measurements.md and docs/speed.md have their results."""
