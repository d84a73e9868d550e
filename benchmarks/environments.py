"""Installs each peer from PyPI into an environment of its own."""

import pathlib
import subprocess
import sys

# Each inner list is one pip call. FFCV needs Python 3.11, a compiler, and Debian's pkg-config,
# libopencv-dev and libturbojpeg0-dev.
PACKAGES = {
    "torch": [
        ["torch", "torchvision", "timm", "webdataset", "datasets", "transformers"],
        ["torchcodec"],  # which needs FFmpeg's libraries
        ["numpy<2", "pyarrow<21", "opencv-python-headless<4.12", "numba", "setuptools", "wheel"],
        ["ffcv"],
    ],
    "tf": [["tensorflow-cpu"]],
    "mlx": [["mlx-data", "numpy"]],
    "turboloader": [["turboloader", "numpy"]],
    "spdl": [["spdl", "numpy"]],  # which needs FFmpeg's libraries
    "dali": [["nvidia-dali-cuda120", "numpy"]],
}
ENVIRONMENTS = {
    **dict.fromkeys(["torchvision", "dino", "timm", "ffcv", "webdataset", "datasets"], "torch"),
    **dict.fromkeys(["buckets", "siglip2", "clips"], "torch"),
    **{"tfdata": "tf", "mlx": "mlx", "dali": "dali", "turboloader": "turboloader", "spdl": "spdl"},
}


def python_for(contender: str, work: pathlib.Path) -> str:
    if (name := ENVIRONMENTS.get(contender)) is None:
        return sys.executable
    folder = work / "envs" / name
    python = str(folder / "bin/python")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        calls = [[python, "-m", "pip", "install", "-q", *names] for names in PACKAGES[name]]
        # One peer that does not build here should not keep the others from being measured.
        if not any([subprocess.run(call).returncode for call in calls]):
            (folder / "installed").touch()
    return python
