"""Reading records back: for a trainer, for `verify --decode` and for `inspect`."""
