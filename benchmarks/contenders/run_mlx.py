import harness
import mlx.data


def build(job, threads):
    files, labels = harness.photo_files(job["data"])
    examples = [{"image": f.encode(), "label": n} for f, n in zip(files, labels, strict=True)]
    stream = (
        mlx.data.buffer_from_vector(examples)
        .shuffle()
        .to_stream()
        .repeat(-1)
        .load_image("image", format="RGB")
        .image_random_area_crop("image", (0.08, 1.0), (3 / 4, 4 / 3))
        .image_resize("image", job["size"], job["size"])
        .image_random_h_flip("image", 0.5)
        .batch(job["batch"])
        .prefetch(threads, threads)
    )
    for batch in stream:
        yield batch["image"]


if __name__ == "__main__":
    harness.serve(build, [harness.CORES, 2 * harness.CORES])
