"""The callback that RAY_TRAIN_CALLBACKS names, in a job that rankwatch did not launch."""

import logging

from rankwatch_hook.versions import ray_is_supported, ray_version


def callback_class() -> type:
    """Ray fails a job over a class that it can't load, so the last resort does nothing."""
    import ray.cloudpickle
    from ray.train.v2._internal.execution.callback import RayTrainCallback

    import rankwatch_hook

    try:
        if not ray_is_supported():
            raise ImportError(f"Ray {ray_version()} is too old for it")
        from rankwatch_hook.callback import RankwatchCallback

        # By value, so that only the driver needs rankwatch installed.
        ray.cloudpickle.register_pickle_by_value(rankwatch_hook)
    except Exception as error:
        logging.getLogger("rankwatch").warning(
            "rankwatch's hook is left out (%s). The job is not affected.", error
        )
        nothing: type = RayTrainCallback
        return nothing
    return RankwatchCallback
