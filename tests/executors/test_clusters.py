import json
import os
import subprocess
import tempfile

import namespace
import pytest
from helpers import PROGRAMS, ROOT, make_tree


@pytest.mark.long
@pytest.mark.parametrize("engine", ["ray", "dask"])
def test_a_real_cluster(engine, tmp_path):
    if reason := namespace.why_not():
        pytest.skip(f"no network namespace can be made here: {reason}")
    make_tree(tmp_path / "photos/train", 12, size=(300, 400))
    with tempfile.TemporaryDirectory() as scratch:  # Ray's sockets need a short path
        result = subprocess.run(
            namespace.command(PROGRAMS / "cluster.py", engine),
            cwd=tmp_path,
            env=os.environ | namespace.QUIET | {"PYTHONPATH": f"{ROOT}/tests", "TMPDIR": scratch},
            capture_output=True,
            text=True,
            timeout=390,
        )
    assert result.returncode == 0, result.stderr[-5000:]
    seen = json.loads((tmp_path / "seen.json").read_text())

    for case in ("plain", "shuffle_buffer", "resumed", "two hosts", "killed worker", "pack"):
        assert seen[case]["there"] == seen[case]["here"] != [], case
    assert seen["workers"] >= 2 and seen["indexed"] == 12 and seen["trained steps"] == 2
    assert "cluster" in seen["lost"]["message"] and seen["lost"]["seconds"] < 60
