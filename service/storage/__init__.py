"""Where the service keeps things: the database and the file store."""
