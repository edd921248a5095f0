"""The `reprolm` command, with one module for each subcommand."""
