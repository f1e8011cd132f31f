"""`rankwatch top`. Only `command` is loaded at each start of the CLI."""
