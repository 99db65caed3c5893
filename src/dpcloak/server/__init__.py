"""The server: analysts ask over HTTP, and never touch the rows."""
