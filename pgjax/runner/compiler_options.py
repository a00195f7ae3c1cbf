"""The XLA options that the runner compiles with. They apply to its own programs only."""

import os

import jax

type CompilerOptions = dict[str, bool | int | str]

# XLA's default list, and WHILE: a loop inside a CUDA graph needs no launch or read by the host.
_GRAPH_COMMANDS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
_GPU_OPTIONS: CompilerOptions = {
    "xla_gpu_enable_command_buffer": _GRAPH_COMMANDS,
    "xla_gpu_graph_min_graph_size": 2,
}


def get_compiler_options(platform: str, is_called_once: bool) -> CompilerOptions:
    """The options for a device's `platform`, except those that the variable XLA_FLAGS sets."""
    options: CompilerOptions = {}
    if platform == "gpu" and not is_called_once:
        options = _GPU_OPTIONS
    elif platform == "cpu" and not jax.config.values["jax_disable_most_optimizations"]:
        # Level 1 takes 25% less compile time than XLA's default of 3, for equal run time.
        level = 0 if is_called_once else 1
        options = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": level}
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in flags}
