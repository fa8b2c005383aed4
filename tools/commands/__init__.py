"""The subcommands of `xrelay`, one module each."""
