"""The command-line programs: arguments and printing."""
