"""Training with the address of a cluster."""

import contextlib
import faulthandler
import signal

import pytest

from jaxdata import training
from jaxdata.cli import main
from jaxdata.executors import clusters
from jaxdata.training.data import Data


def test_eval_only_refuses_a_cluster(tmp_path, capsys):
    assert main(["train", "--eval-only", f"--workdir={tmp_path}", "--ray-address=unused"]) == 1
    assert "only training batches" in capsys.readouterr().err


def test_connecting_keeps_a_sigterm_handler_that_c_code_installed(tmp_path, monkeypatch):
    @contextlib.contextmanager
    def connected_as_ray_does(*_):
        signal.signal(signal.SIGTERM, lambda *_: None)
        yield None

    def terminate(*_, **__):
        signal.raise_signal(signal.SIGTERM)
        raise InterruptedError

    monkeypatch.setattr(clusters, "connected", connected_as_ray_does)
    monkeypatch.setattr(Data, "open", terminate)
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        file = stack.enter_context((tmp_path / "handled").open("w"))
        faulthandler.register(signal.SIGTERM, file)  # in place of JAX's handler
        stack.callback(faulthandler.unregister, signal.SIGTERM)
        with pytest.raises(InterruptedError):
            training.train({}, tmp_path / "run")
    assert "in terminate" in (tmp_path / "handled").read_text()
