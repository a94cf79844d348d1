"""The command line: parse, call the front door, show."""
