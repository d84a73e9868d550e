"""ResNets (He et al., arXiv:1512.03385). Layers have the names that timm and torchvision use."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from jaxdata.system import checks


class Architecture(NamedTuple):
    width: int
    blocks: tuple[int, ...]
    bottleneck: bool = False


ARCHITECTURES = {
    "resnet8": Architecture(16, (1, 1, 1)),
    "resnet20": Architecture(16, (3, 3, 3)),
    "resnet56": Architecture(16, (9, 9, 9)),
    "resnet18": Architecture(64, (2, 2, 2, 2)),
    "resnet34": Architecture(64, (3, 4, 6, 3)),
    "resnet50": Architecture(64, (3, 4, 6, 3), bottleneck=True),
    "resnet101": Architecture(64, (3, 4, 23, 3), bottleneck=True),
}

_HE_NORMAL = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
_batch_norm = functools.partial(nnx.BatchNorm, momentum=0.9)


def _conv(inputs: int, outputs: int, size: int, stride: int, **common: Any) -> nnx.Conv:
    # "SAME" pads unevenly at stride 2, which published weights do not expect.
    options = {"padding": size // 2, "use_bias": False, "kernel_init": _HE_NORMAL, **common}
    return nnx.Conv(inputs, outputs, (size, size), stride, **options)


class _Block(nnx.Module):
    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, **common: Any
    ) -> None:
        self.outputs = 4 * width if bottleneck else width
        # Each convolution's outputs, size and stride.
        layers = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (self.outputs, 1, 1)]
        self.depth = len(layers)
        for number, layer in enumerate(layers, 1):
            setattr(self, f"conv{number}", _conv(width if number > 1 else inputs, *layer, **common))
            # Deep models train better if blocks start as the identity (arXiv:1706.02677).
            scale = nnx.initializers.constant(float(number < self.depth or not bottleneck))
            setattr(self, f"bn{number}", _batch_norm(layer[0], scale_init=scale, **common))
        shortcut: list[nnx.Module] = []
        if stride > 1 or inputs != self.outputs:
            shortcut.append(_conv(inputs, self.outputs, 1, stride, **common))
            shortcut.append(_batch_norm(self.outputs, **common))
        self.downsample: Any = nnx.List(shortcut)

    def __call__(self, inputs: jax.Array) -> jax.Array:
        x = inputs
        for number in range(1, self.depth + 1):
            x = getattr(self, f"conv{number}")(nnx.relu(x) if number > 1 else x)
            x = getattr(self, f"bn{number}")(x)
        for layer in self.downsample:
            inputs = layer(inputs)
        return nnx.relu(x + inputs)


class ResNet(nnx.Module):
    """A residual network: an NNX module that maps normalised NHWC images to float32 logits.

    It starts in training mode. Call `model.eval()` to use the batch norms' running statistics.

    Example:
        >>> import numpy as np
        >>> from flax import nnx
        >>> from jaxdata import training
        >>> model = training.ResNet("resnet8", num_classes=10, rngs=nnx.Rngs(0))
        >>> model(np.zeros((2, 8, 8, 3), np.float32)).shape
        (2, 10)

    Args:
        name: "resnet8", "resnet20" or "resnet56", which are for small images, or "resnet18",
            "resnet34", "resnet50" or "resnet101".
        num_classes: The number of logits.
        color: "rgb", "bgr" or "gray": the `color=` of the sources that suit this model.
            `training.load` sets it to "native" for a run whose images were not uint8.
        small_images: Leaves out the first two halvings, as the first three models always do.
        dtype: The type that the model computes in. Parameters stay float32.
        rngs: The random streams for the initial weights.
    """

    def __init__(
        self,
        name: str,
        num_classes: int,
        *,
        color: str = "rgb",
        small_images: bool = False,
        dtype: Any = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        checks.one_of("model", name, ARCHITECTURES)
        width, stages, bottleneck = ARCHITECTURES[name]
        self.name, self.color, self.stages = name, color, len(stages)
        self.small_images = small_images or len(stages) == 3
        common: dict[str, Any] = {"dtype": jnp.dtype(dtype), "rngs": rngs}
        size, stride = (3, 1) if self.small_images else (7, 2)
        self.conv1 = _conv(1 if color == "gray" else 3, width, size, stride, **common)
        self.bn1 = _batch_norm(width, **common)
        features = width
        for stage, count in enumerate(stages):
            blocks = []
            for number in range(count):
                stride = 2 if stage and not number else 1
                blocks.append(_Block(features, width << stage, stride, bottleneck, **common))
                features = blocks[-1].outputs
            setattr(self, f"layer{stage + 1}", nnx.List(blocks))
        self.fc = nnx.Linear(features, num_classes, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.fc(self.features(images))

    def features(self, images: jax.Array) -> jax.Array:
        """Returns the input of the last layer: one float32 vector for each image.

        Example:
            >>> import numpy as np
            >>> from flax import nnx
            >>> from jaxdata import training
            >>> model = training.ResNet("resnet8", num_classes=10, rngs=nnx.Rngs(0))
            >>> model.features(np.zeros((2, 8, 8, 3), np.float32)).shape
            (2, 64)

        Args:
            images: Normalised NHWC images, of any height and width.
        """
        if images.ndim != 4 or images.shape[3] != self.conv1.in_features:
            raise ValueError(
                f"the model takes NHWC images with {self.conv1.in_features} channels, from a "
                f"source with color={self.color!r}, not shape {images.shape}"
            )
        x = nnx.relu(self.bn1(self.conv1(images)))
        if not self.small_images:
            x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage in range(self.stages):
            for block in getattr(self, f"layer{stage + 1}"):
                x = block(x)
        # Fused with the mean, bfloat16 layers give NaN on the CPU with JAX 0.12.1.
        x = jax.lax.optimization_barrier(x)
        return x.mean(axis=(1, 2), dtype=jnp.float32)


def abstract_resnet(**arguments: Any) -> ResNet:
    """A ResNet whose weights have shapes but no values."""
    return nnx.eval_shape(lambda: ResNet(**arguments, rngs=nnx.Rngs(0)))
