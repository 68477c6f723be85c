"""The `jbn` command."""
