"""python train.py [--config configs/x.py] [--config.field=value] [--workdir DIR]"""

import sys

from jaxdata.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
