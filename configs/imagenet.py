"""python train.py --config configs/imagenet.py --config.data.source=DIR

The standard recipe: a random resized crop, then shorter side 256 and centre 224 to evaluate.
Not measured here; published elsewhere for a ResNet-50: 76.1% top-1 (torchvision's first weights).
"""

from jaxdata import ops
from jaxdata.training import default_config


def recipe(size, mean, std):
    normalize = ops.Normalize(mean, std)
    return (
        [ops.RandomResizedCrop(size), ops.RandomFlip(), normalize],
        [ops.Resize(size * 256 // 224), ops.CenterCrop(size), normalize],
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
    config.data.mean, config.data.std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    config.data.recipe = recipe
    return config
