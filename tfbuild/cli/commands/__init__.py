"""One module a verb: its docstring is its help, with `EXAMPLE`, `add_arguments` and `run`."""
