"""The background threads: what goes on with no call from the program."""
