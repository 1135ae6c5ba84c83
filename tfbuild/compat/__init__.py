"""The `create`, `imagenet` and `merge` commands, which replace common scripts and need no `dataset.toml`."""
