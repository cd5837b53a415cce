"""The command line: it parses, calls the Python functions, and writes their results."""
