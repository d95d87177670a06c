"""The compiled, distributed training step."""
