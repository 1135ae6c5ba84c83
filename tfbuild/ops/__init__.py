"""One module for each verb. The command line, doit and the Python API only parse and print."""
