"""Published ResNet weights, in timm's and torchvision's naming."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import re
from typing import Any

import numpy as np

from jaxdata.errors import DataError
from jaxdata.system import storage
from jaxdata.training import weights
from jaxdata.training.resnet import ARCHITECTURES, Architecture, ResNet, abstract_resnet

_RENAMED = {"running_mean": "mean", "running_var": "var", "bias": "bias"}
# These models blur before they halve an image, yet their weights look like a plain ResNet's.
_ANTI_ALIASED = re.compile(r"resnet(aa|blur)\d+", re.IGNORECASE)


def load_pretrained(name_or_path: storage.PathLike, *, dtype: Any = "float32") -> ResNet:
    """Returns a ResNet with published weights, in eval mode, for normalised RGB images.

    It needs the `pretrained` extra. The weights must be those of a plain ResNet-18, 34, 50 or 101.

    Example:
        >>> import numpy as np
        >>> from jaxdata import training
        >>> model = training.load_pretrained("timm/resnet18.a1_in1k")
        >>> model.name, model(np.zeros((1, 32, 32, 3), np.float32)).shape
        ('resnet18', (1, 1000))

    Args:
        name_or_path: The name of a model on Hugging Face, or a safetensors file.
        dtype: The type that the model computes in.
    """
    name, arrays = read(name_or_path)
    model = abstract_resnet(name=name, num_classes=len(arrays["fc.bias"]), dtype=dtype)
    model = weights.with_weights(model, arrays)
    model.eval()
    return model


def read(name_or_path: storage.PathLike) -> tuple[str, dict[str, Any]]:
    """Returns the model's name in `ARCHITECTURES`, and its weights in `ResNet`'s layout."""
    try:
        import huggingface_hub.errors
        import safetensors.numpy
    except ImportError as error:
        raise ImportError(f"install jaxdata's `pretrained` extra ({error})") from None

    file = os.path.expanduser(name_or_path)
    _refuse_anti_aliased("/".join(file.split("/")[-2:]), name_or_path)
    try:
        if not os.path.exists(file) and not file.endswith(".safetensors"):
            with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):
                huggingface_hub.hf_hub_download(file, "config.json")
            file = huggingface_hub.hf_hub_download(file, "model.safetensors")
        tensors = safetensors.numpy.load_file(file)
    except Exception as error:  # the hub's client and the parser share no type
        raise DataError(f"no weights could be read from it ({error})", name_or_path) from None
    _refuse_anti_aliased(_architecture_beside(file), name_or_path)
    arrays = dict(_convert(*item) for item in tensors.items() if "num_batches" not in item[0])

    blocks = [sum(k.startswith(f"layer{n}.") and "conv1" in k for k in arrays) for n in range(1, 5)]
    found = Architecture(64, tuple(blocks), "layer1.0.conv3.kernel" in arrays)
    name = next((name for name, known in ARCHITECTURES.items() if known == found), None)
    if name is not None and "fc.bias" in arrays:
        model = abstract_resnet(name=name, num_classes=len(arrays["fc.bias"]))
        shapes = {key: leaf.shape for key, leaf in weights.of_model(model).items()}
        if shapes == {key: array.shape for key, array in arrays.items()}:
            return name, arrays
    raise DataError("these are not the weights of a plain ResNet-18, 34, 50 or 101", name_or_path)


def _architecture_beside(file: str) -> str:
    """The model's name in timm's config.json beside `file`, or "" if there is none."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        config = pathlib.Path(file).with_name("config.json").read_bytes()
        return str(json.loads(config)["architecture"])
    return ""


def _refuse_anti_aliased(name: str, path: storage.PathLike) -> None:
    if match := _ANTI_ALIASED.search(name):
        raise DataError(f"{match[0]} has blurring layers that a plain ResNet lacks", path)


def _convert(key: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    layer, _, kind = key.rpartition(".")
    if kind == "weight":
        kind = "kernel" if tensor.ndim > 1 else "scale"
    # PyTorch puts outputs and inputs first, and Flax puts inputs and outputs last.
    tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
    return f"{layer}.{_RENAMED.get(kind, kind)}", tensor.astype(np.float32, order="C")
