from pgjax.runner.compiler_options import get_compiler_options


def test_xla_flags_override_the_compiler_options(monkeypatch):
    assert "WHILE" in get_compiler_options("gpu", False)["xla_gpu_enable_command_buffer"]
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")
    assert "xla_gpu_enable_command_buffer" not in get_compiler_options("gpu", False)
