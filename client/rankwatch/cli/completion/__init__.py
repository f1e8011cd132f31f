"""Shell completion: the command, its scripts, and what each kind of value completes to."""
