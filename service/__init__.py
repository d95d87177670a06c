"""The server: routes, the queue, each job's event log and the file store."""
