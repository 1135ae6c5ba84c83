"""One module for each command. Its docstring is the help text, and it defines `EXAMPLE`, `add_arguments` and `run`."""
