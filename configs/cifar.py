"""python train.py --config configs/cifar.py

Flip, pad 4, crop 32. Not measured here; published elsewhere for a ResNet-20 on CIFAR-10, with a
stepped schedule: 91.25% (arXiv:1512.03385). Set data.source for "cifar100".
"""

from jaxdata import ops
from jaxdata.training import default_config


def recipe(size, mean, std):
    resize, normalize = ops.Resize((size, size)), ops.Normalize(mean, std)
    fill = [round(255 * level) for level in mean]  # the same as zeros after normalising
    crop = ops.RandomCrop(size, padding=size // 8, fill=fill)
    return [resize, ops.RandomFlip(), crop, normalize], [resize, normalize]


def get_config():
    config = default_config()
    config.model = "resnet20"
    config.epochs = 164
    config.batch_size = 128
    config.weight_decay = 1e-4
    config.label_smoothing = 0.0
    config.log_every = 100
    config.data.source = "cifar10"
    config.data.image_size = 32
    config.data.recipe = recipe
    return config
