"""pgjax through `pgjax.train`, with its logging and evaluations."""

import time

import job

import pgjax

settings = job.read_settings()
# Imports are outside the timing, as for the other systems.
train = pgjax.train
if "/" not in settings["env"]:
    import gymnax  # noqa: F401
start_time = time.perf_counter()
train(settings | {"steps": 1})
compiled_time = time.perf_counter()
summary, seconds = job.time_call(lambda: train(settings).summary)
steps_per_second = summary["steps"].sum() / seconds
job.print_result(
    compile_seconds=compiled_time - start_time,
    steps_per_second=steps_per_second,
    returns=summary["eval_return"].tolist(),
)
