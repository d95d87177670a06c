"""Images: decoding them, fitting them to one size, and reading them from archives and streams."""
