"""The Python parts of chipmux. Some run in users' own interpreters, so this imports nothing."""
