import gc
import os

import jax
import pytest

from playout.control import backend

# Most tests compile much and run little. This compiles several times as fast, to slower code.
USUAL = {"xla_backend_optimization_level": 3}
if jax.__version_info__ < (0, 11):  # later ones abort on this flag
    USUAL["xla_cpu_use_fusion_emitters"] = True
os.environ["XLA_FLAGS"] = " ".join(f"--{name}=0" for name in USUAL)

gc.set_threshold(100_000)  # as the command has it
backend.configure()  # before any test starts JAX, so that all of them see the same devices


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch, request):
    """Each test works in a folder of its own, as a user with a trust key of their own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(tmp_path / "state"))
    if request.node.get_closest_marker("optimised"):
        jax.devices()  # XLA reads its flags once
        monkeypatch.delenv("XLA_FLAGS")
        monkeypatch.setattr(backend, "CPU_OPTIONS", backend.CPU_OPTIONS | USUAL)
    yield
    gc.collect()
    gc.freeze()  # else every full collection rescans all the frameworks' objects
