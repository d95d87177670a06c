"""The `gradrail` command."""
