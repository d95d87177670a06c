"""Chats, pairs and texts to fine-tune on: from a user's file to packed sequences of tokens."""
