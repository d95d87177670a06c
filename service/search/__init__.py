"""Searches for a spec's best settings. Their trials are ordinary jobs of one group."""
