"""python train.py --config configs/folder.py --config.data.source=DIR

DIR holds train/ and val/ (or test/), or bare class folders, of which a tenth is held out. The
model, image size and ops follow the data. Measured here: 51% top-1 from 2,000 CIFAR-10
images, in 2 minutes on 2 cores.
"""

from jaxdata.training import default_config


def get_config():
    config = default_config()
    config.data.source = ""
    config.epochs = 20
    return config
