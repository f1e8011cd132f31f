"""The names of runs."""


def is_made_up(run_name: str) -> bool:
    """Whether Ray chose it. Such a name is only a date, and tells a user nothing."""
    return run_name.startswith("ray_train_run-")
