"""python train.py --config configs/imagenet_swift.py --config.data.source=DIR

The input of Swift for TensorFlow's ImageNet: TensorFlow's distorted box, and the whole image
squashed to evaluate. Not measured here, and we know of no published figure.
"""

from jaxdata import ops
from jaxdata.training import default_config


def recipe(size, mean, std):
    normalize = ops.Normalize(mean, std)
    crop = ops.RandomDistortedCrop(size, ratio=(0.75, 1.33), min_covered=0.1)
    return [crop, ops.RandomFlip(), normalize], [ops.Resize((size, size)), normalize]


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
