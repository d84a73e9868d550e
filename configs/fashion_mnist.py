"""python train.py --config configs/fashion_mnist.py

All of Fashion-MNIST, with a ResNet-8. Measured here: 92.4% top-1, in about a quarter of an
hour on 2 cores.
"""

from jaxdata.training import default_config


def get_config():
    config = default_config()
    config.data.source = "fashion_mnist"
    config.model = "resnet8"
    config.epochs = 10
    config.batch_size = 128
    config.learning_rate = 0.2
    config.weight_decay = 2e-4
    config.log_every = 50
    return config
