"""Loads the module that a job or an operator brings, and explains the mistakes in it."""
