"""DALI on the CPU, decoding only the crop."""

import harness
from nvidia.dali import fn, pipeline_def


def build(job, setting):
    @pipeline_def(batch_size=job["batch"], num_threads=harness.CORES, device_id=None)
    def pipeline():
        files, labels = harness.photo_files(job["data"])
        data, labels = fn.readers.file(files=files, labels=labels, random_shuffle=True)
        images = fn.decoders.image_random_crop(data, device="cpu", random_area=[0.08, 1.0])
        images = fn.resize(images, size=[job["size"]] * 2, antialias=setting == "antialias")
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels

    running = pipeline()
    running.build()
    while True:
        yield running.run()[0].as_array()


if __name__ == "__main__":
    harness.serve(build, ["antialias", "no antialias"])
