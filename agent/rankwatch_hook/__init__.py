"""What runs inside jobs: a Ray Train callback, and the shim that starts the user's code.

It imports only the standard library and Ray, never raises into the job and never waits on
anything of ours. The callback is pickled by value, so the modules that it uses keep no state.
"""


def __getattr__(name: str) -> type:
    """`RAY_TRAIN_CALLBACKS=rankwatch_hook.Callback`. Only that name imports Ray."""
    if name != "Callback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rankwatch_hook.installed import callback_class

    return callback_class()
