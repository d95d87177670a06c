"""What `gradrail check` tries before a job goes into production."""
