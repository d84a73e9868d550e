import contextlib

from absl import app

import jaxdata as jd
from jaxdata import ops


def main(argv):
    source = jd.FolderSource(argv[1])
    loader = jd.Loader(source, [ops.Resize((8, 8))], batch_size=8, epochs=None, processes=2)
    with contextlib.suppress(KeyboardInterrupt):
        for step, _ in enumerate(loader):
            if step == 3:
                print("running", flush=True)


if __name__ == "__main__":
    app.run(main)
