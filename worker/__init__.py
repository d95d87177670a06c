"""Claims jobs over HTTP and runs each in a trainer process. It imports no engine itself."""
