"""Runs that are killed, signalled or lose a host, as real processes."""

import random
import resource
import signal
import time

import pytest
from helpers import (
    digest,
    hosts,
    make_tree,
    metrics,
    outputs,
    python,
    run_python,
    wait_until,
    write,
)

from jaxdata.training import checkpoints


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    make_tree(folder / "train", 48, size=(8, 8))
    make_tree(folder / "test", 5, size=(8, 8))
    fields = f"data.source={folder}", "batch_size=8", "log_every=1"
    return "-m", "jaxdata", "train", *(f"--config.{field}" for field in fields)


@pytest.fixture
def compiled_once(tmp_path_factory, monkeypatch):
    """For one host only: JAX 0.12 hangs where one host hits this cache and another misses."""
    monkeypatch.setenv(
        "JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "compiled")
    )
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def rows_written(workdir):
    file = workdir / "metrics.jsonl"
    return file.read_text().count("\n") if file.exists() else 0


@pytest.mark.long
def test_killed_and_stopped_runs_end_as_an_unbroken_one(command, tmp_path, compiled_once):
    command = *command, "--config.epochs=12", "--config.checkpoint_every=5", "--workdir"
    run_python(*command, tmp_path / "unbroken")
    workdir, rng = tmp_path / "broken", random.Random(0)
    with python(*command, workdir):
        wait_until((workdir / "checkpoints/10").exists)  # in the middle of a write
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        goal = rows_written(workdir) + rng.randrange(2, 9)
        with python(*command, workdir) as process:
            wait_until(lambda goal=goal: rows_written(workdir) >= goal)
            time.sleep(rng.random() / 10)
            process.send_signal(number)
            if number != signal.SIGKILL:
                (out,) = outputs([process])
                assert f"saved at step {rows_written(workdir)}." in out
    assert rows_written(workdir) < 72
    run_python(*command, workdir)
    assert metrics(workdir) == metrics(tmp_path / "unbroken") and rows_written(workdir) == 72
    ends = [checkpoints.restore(folder) for folder in (workdir, tmp_path / "unbroken")]
    assert digest(ends[0][0]) == digest(ends[1][0])


@pytest.mark.long
def test_hosts_stop_together_and_resume_on_another_topology(command, tmp_path):
    command, workdir = (*command, f"--workdir={tmp_path}/{{host}}"), tmp_path / "0"
    for number, count, devices in [(signal.SIGTERM, 2, 4), (signal.SIGINT, 2, 1)]:
        before = rows_written(workdir)
        with hosts(count, devices, *command, "--config.epochs=9999") as processes:
            wait_until(lambda before=before: rows_written(workdir) > before + 6)
            processes[1].send_signal(number)
            first, second = outputs(processes, timeout=60)
        assert f"from step {before} " in first and "Epoch" not in second
        assert checkpoints.restore(workdir)[1]["step"] == rows_written(workdir)
    rows = metrics(workdir)
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    assert {row["eval_examples"] for row in rows[5::6]} == {5} and not (tmp_path / "1").exists()


@pytest.mark.long
@pytest.mark.parametrize("fault", ["killed", "bad file"])
def test_a_failed_host_ends_the_others_within_a_minute(command, tmp_path, fault):
    victim = int(fault == "bad file")  # killing the first takes the coordinator away too
    for host in range(2):
        make_tree(tmp_path / f"copy{host}", 48, size=(8, 8))
    flags = f"--config.data.source={tmp_path}/copy{{host}}", f"--workdir={tmp_path}/work"
    with hosts(2, 1, *command, *flags, "--config.epochs=9999") as processes:
        wait_until(lambda: rows_written(tmp_path / "work"))
        if fault == "killed":
            processes[victim].kill()
        else:
            write(tmp_path / "copy1/ant/003.jpg", "")
        errors = [process.communicate(timeout=60)[1] for process in processes]
    assert all(process.returncode for process in processes) and "Traceback" not in "".join(errors)
    assert "another host has failed" in errors[1 - victim] or "task died" in errors[1 - victim]
    assert fault == "killed" or "003.jpg: it was changed or removed" in errors[1]


@pytest.mark.long
def test_a_resumed_run_on_two_hosts_that_has_saved_again_still_stops(command, tmp_path):
    flags = f"--workdir={tmp_path}/{{host}}", "--config.epochs=9999", "--config.checkpoint_every=4"
    workdir = tmp_path / "0"
    for steps in (60, 5):
        goal = rows_written(workdir) + steps
        with hosts(2, 1, *command, *flags) as processes:
            wait_until(lambda goal=goal: rows_written(workdir) > goal)
            signalled = rows_written(workdir)
            processes[0].send_signal(signal.SIGTERM)
            outputs(processes, timeout=60)
    assert rows_written(workdir) < signalled + 40


@pytest.mark.long
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize(("room", "victim"), [(0, "metrics"), (50_000, "checkpoint")])
def test_a_full_disk_ends_a_run_with_one_line(command, tmp_path, compiled_once, room, victim):
    command = *command, "--config.checkpoint_every=20", f"--workdir={tmp_path}"
    quiet = {"PYTHONWARNINGS": "ignore::FutureWarning"}  # Google's libraries warn of old Pythons
    with python(*command, "--config.epochs=9999", env=quiet) as process:
        wait_until(lambda: rows_written(tmp_path) > 20)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
        _, error = process.communicate(timeout=60)
    _, error = error.splitlines()  # after the progress bar
    assert process.returncode == 1 and error.startswith("jaxdata: error:")
    assert victim in error and "too large" in error
    run_python(*command, f"--config.epochs={(epochs := rows_written(tmp_path) // 6 + 1)}")
    assert [row["step"] for row in metrics(tmp_path)] == list(range(1, 6 * epochs + 1))


@pytest.mark.parametrize("delay", [0, 0.2, 0.5, 0.9, 1.4, 2, 3])
def test_ctrl_c_during_start_up_ends_with_one_line(command, tmp_path, delay):
    start = "import runpy, jaxdata.cli; print(flush=True); runpy.run_module('jaxdata')"
    flags = *command[2:], "--config.epochs=9999", f"--workdir={tmp_path}"
    with python("-c", start, *flags) as process:
        process.stdout.readline()
        time.sleep(0.05 + delay)
        process.send_signal(signal.SIGINT)
        out, error = process.communicate(timeout=60)
    has_saved = process.returncode == 0 and "Stopped and saved" in out
    assert has_saved or (process.returncode, error) == (130, "jaxdata: interrupted\n")
