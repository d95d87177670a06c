"""Takes one step apart, outside the compiled program, to find its cause. Read `causes.py` first."""
