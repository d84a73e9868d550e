"""How kernels are compiled, checked and cached. Each case needs a process of its own."""

import ast
import pathlib
import shutil
import time

import llvmlite.binding
import pytest
from helpers import PROGRAMS, ROOT, python, run_python, write

from jaxdata import cli

CHECKED = {"JAXDATA_CHECK_KERNELS": "1"}

RESAMPLE = """
import zlib, helpers
from jaxdata import ops
for method in ("bilinear", "bicubic"):
    for size in ((40, 50), (20, 200), (150, 9)):
        resize = ops.Resize(size, interpolation=method)
        print([zlib.crc32(resize.map(helpers.noise(97, 131, c)).tobytes()) for c in (1, 3, 5)])
        print(zlib.crc32(resize.map(helpers.noise(97, 131, 3).astype("float32") / 7).tobytes()))"""

DECODE = """
import zlib
from programs.jpegs import COMMON, decoded, is_windowed, jpeg, marks_of, opened
for sampling in COMMON:
    data = jpeg(150, 210, sampling)
    jpegs = opened(data, marks_of(data))
    for reduction in (1, 2, 4, 8):
        assert is_windowed(patch := decoded(jpegs, (21, 33, 140, 199), reduction), jpegs)
        print(zlib.crc32(patch.pixels.tobytes()))"""

CHECKSUM = """
from jaxdata.system.blobs import Blobs
from jaxdata.system.checksums import checksums
print(checksums(Blobs.of([b"a"]))[0])"""


@pytest.mark.long
def test_the_kernels_tests_pass_with_every_access_checked():
    marker = "mark" + ".kernels"  # in two parts, so that this file is not among them
    files = sorted(file for file in ROOT.glob("tests/**/test_*.py") if marker in file.read_text())
    assert len(files) >= 4
    run_python(
        "-m", "pytest", "-q", "-x", "-m", "kernels", "-p", "no:cacheprovider", *files, env=CHECKED
    )


@pytest.mark.parametrize(
    "access",
    [
        "data[64]",
        "words.load_64(data, 57)",
        "words.store_64(data, -1, 0)",
        "vectors.convolve_one(data, 49, 0, weights, 0, 1, data, 0)",
        "simd.put(data, 64, 0)",
    ],
    ids=["an index", "a load", "a store", "a vector", "vector code"],
)
def test_checking_catches_words_and_vectors_too(access):
    program = f"""
import numba, numpy as np, pytest
from jaxdata.imaging import vectors
from jaxdata.system import kernels, simd, words
inner = kernels.helper(lambda data, weights: {access})
with pytest.raises(IndexError):
    numba.njit(lambda *arrays: inner(*arrays))(np.zeros(64, np.uint8), np.ones(1, np.int32))"""
    run_python("-c", program, env=CHECKED)


@pytest.mark.long
def test_a_seeded_slice_of_the_fuzzer():
    counts = ast.literal_eval(run_python(PROGRAMS / "fuzz_jpeg.py", 0, 4000, env=CHECKED))
    assert len(counts) == 4 and min(counts.values()) > 100


@pytest.mark.long
def test_the_resamplers_and_the_decoder_give_the_same_bits_on_any_cpu():
    targets = [{}, {"NUMBA_CPU_NAME": "generic"}]
    if llvmlite.binding.get_host_cpu_features().get("avx2"):
        targets.append({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"})
    assert len({run_python("-c", RESAMPLE + DECODE, env=target) for target in targets}) == 1


@pytest.mark.long
def test_libjpeg_serves_while_another_process_compiles_the_decoder(tree, tmp_path):
    program = f"""
import helpers, jaxdata as jd
from jaxdata.imaging.jpeg import decoder
print(helpers.digests(jd.Loader(jd.FolderSource("{tree}"), [jd.ops.RandomCrop(8)], batch_size=8)))
print(decoder.is_ready())"""
    cold = {"NUMBA_CACHE_DIR": str(tmp_path)}
    batches, is_ready = run_python("-c", program, env=cold).splitlines()
    assert is_ready == "False" and not list(tmp_path.rglob("decode_streams/done"))
    deadline = time.monotonic() + 600
    while not list(tmp_path.rglob("decode_streams/done")):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert run_python("-c", program, env=cold).splitlines() == [batches, "True"]


def test_the_compile_command_leaves_every_kernel_in_the_cache(capsys):
    assert cli.main(["compile"]) == 0
    folder = pathlib.Path(capsys.readouterr().out.split(" in ", 1)[1].strip())
    names = {file.parent.name for file in folder.glob("*/done")}
    assert names >= {"decode_streams", "resample_bytes", "_resample_deep", "_read", "_checksums"}


@pytest.mark.long
def test_a_read_only_install_compiles_once_into_a_private_folder_and_says_so(tmp_path):
    def run(cache):
        env = {"XDG_CACHE_HOME": str(cache), "JAXDATA_CACHE_DIR": str(tmp_path / "shared")}
        with python("-c", CHECKSUM, env=env, cwd=tmp_path) as process:
            out, err = process.communicate()
        assert out == "15154266338359012955\n", err
        return err

    shutil.copytree(
        ROOT / "jaxdata", tmp_path / "jaxdata", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in list((tmp_path / "jaxdata").rglob("")):
        write(folder / "__pycache__", "")  # which keeps even root from writing there
    cache = tmp_path / "cache"
    assert f"compiling its kernels once; they are kept in {cache}" in run(cache)
    assert run(cache) == ""
    for file in cache.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert "compiling" in run(cache)
    assert "no cache is writable" in run(tmp_path / "jaxdata/__pycache__")
    next(cache.glob("*/kernels-*")).chmod(0o777)
    assert "no cache is writable and private" in run(cache)
    assert not (tmp_path / "shared").exists()


def test_nothing_changes_opencvs_threads(tree):
    program = f"""
import cv2
cv2.setNumThreads(3)
import jaxdata as jd
list(jd.Loader(jd.FolderSource("{tree}"), [jd.ops.Resize((8, 8))], batch_size=8))
print(cv2.getNumThreads())"""
    assert run_python("-c", program).split() == ["3"]
