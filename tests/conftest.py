import ipaddress
import os
import pathlib
import socket
import tarfile

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_num_cpu_devices", 8)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("JAXDATA_CACHE_DIR", str(folder))
    monkeypatch.setattr("jaxdata.system.storage.RETRY_DELAYS", (0.001,) * 3)
    return folder


@pytest.fixture(autouse=True)
def loopback_only(request, monkeypatch):
    def resolve(host, *args, **options):
        is_free = "hub" in request.fixturenames  # which a test may ask for as it runs
        if not (is_free or host in (None, "localhost") or ipaddress.ip_address(host).is_loopback):
            pytest.fail(f"a test tried to reach {host}")
        return real(host, *args, **options)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)


@pytest.fixture
def hub():
    if not os.environ.get("JAXDATA_TEST_HUB"):
        pytest.skip("set JAXDATA_TEST_HUB=1 to download pretrained weights")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("JAXDATA_TEST_DATA")):
        pytest.skip("set JAXDATA_TEST_DATA to the folder of real files; see docs/architecture.md")
    return pathlib.Path(folder)


@pytest.fixture(scope="session")
def photos(real_data):
    return real_data / "imagenet-sample/photos"


def unpacked(real_data, name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(real_data / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


@pytest.fixture(scope="session")
def cifar_sample(real_data, tmp_path_factory):
    return unpacked(real_data, "cifar10-sample", tmp_path_factory)


@pytest.fixture(scope="session")
def camvid_sample(real_data, tmp_path_factory):
    return unpacked(real_data, "camvid-sample", tmp_path_factory)


@pytest.fixture(scope="session")
def fashion_mnist():
    if not (folder := pathlib.Path("/usr/share/datasets/fashion-mnist")).is_dir():
        pytest.skip("install Debian's dataset-fashion-mnist")
    return folder


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """37 JPEGs of many sizes in 3 classes. No test may change it."""
    from helpers import make_tree

    return make_tree(tmp_path_factory.mktemp("tree") / "images", 37)


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """Until the decoder is compiled, libjpeg-turbo would serve in its place."""
    from jaxdata.system.kernels import compile_all

    compile_all()
