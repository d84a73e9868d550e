"""python train.py --config configs/imagenet_torch.py --config.data.source=DIR

The input of Torch's imagenet-multiGPU: shorter side 256, crop 224, balanced classes, and
statistics estimated from the data. Not measured here, and we know of no published ResNet figure.
"""

from jaxdata import ops
from jaxdata.training import default_config


def recipe(size, mean, std):
    resize, normalize = ops.Resize(size * 256 // 224), ops.Normalize(mean, std)
    return (
        [resize, ops.RandomCrop(size), ops.RandomFlip(), normalize],
        [resize, ops.CenterCrop(size), normalize],
    )


def get_config():
    config = default_config()
    config.model = "resnet50"
    config.epochs = 90
    config.batch_size = 256
    config.weight_decay = 1e-4
    config.label_smoothing = 0.0
    config.log_every = 100
    config.data.source = ""
    config.data.image_size = 224
    config.data.weights = "balanced"
    config.data.recipe = recipe
    return config
