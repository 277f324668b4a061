import os

import pytest

from playout.control import backend

backend.configure()  # before any test starts JAX, so that all of them see the same devices


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test works in a folder of its own, as a user with a trust key of their own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(tmp_path / "state"))
