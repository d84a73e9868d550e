"""Serves a folder as the bucket "bucket" of S3 and of GCS, on loopback. Each reply is late.

    python benchmarks/bucket_mock.py FOLDER [--delay SECONDS]

It prints its port, and then its counts for each line on standard input. It checks no signature,
and knows only what reading needs, so that it leaves the cores to the loader: moto takes more time
for a request than the loader does for an image.
"""

import argparse
import asyncio
import base64
import collections
import functools
import hashlib
import itertools
import json
import os
import pathlib
import re
import sys
import time
import urllib.parse
from xml.sax.saxutils import escape

import google_crc32c

counts = collections.Counter()
WHEN = "2026-01-01T00:00:00.000Z"
GCS = re.compile(r"(/download)?/storage/v1/b/bucket/o/?(.*)")


@functools.cache
def facts(path):
    """A file's size, MD5 and CRC-32C, which a real store has at hand too."""
    data = pathlib.Path(path).read_bytes()
    crc = base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()
    return len(data), hashlib.md5(data).hexdigest(), crc


def entries(root, query):
    """The keys of the folders and of the files under a prefix."""
    folder, _, start = query.get("prefix", [""])[0].rpartition("/")
    paths = sorted((root / folder).glob(f"{start}*"))
    if "delimiter" not in query:  # which only asks whether there is any file
        inner = (own for path in paths for own in (path, *path.rglob("*")))
        paths = list(itertools.islice(filter(pathlib.Path.is_file, inner), 1))
    found = {str(path.relative_to(root)): path.is_dir() for path in paths}
    return [f"{key}/" for key in found if found[key]], [key for key in found if not found[key]]


def s3_listing(root, query):
    folders, files = entries(root, query)
    rows = [f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>" for key in folders]
    for key in files:
        size, md5, _ = facts(f"{root}/{key}")
        rows.append(
            f'<Contents><Key>{escape(key)}</Key><Size>{size}</Size><ETag>"{md5}"</ETag>'
            f"<LastModified>{WHEN}</LastModified></Contents>"
        )
    return f"<ListBucketResult><KeyCount>{len(rows)}</KeyCount>{''.join(rows)}</ListBucketResult>"


def gcs_object(root, key):
    size, md5, crc = facts(f"{root}/{key}")
    about = {"name": key, "bucket": "bucket", "size": str(size), "generation": "1"}
    return about | {"kind": "storage#object", "etag": md5, "crc32c": crc, "updated": WHEN}


def gcs_listing(root, query):
    folders, files = entries(root, query)
    items = [gcs_object(root, key) for key in files]
    return json.dumps({"kind": "storage#objects", "prefixes": folders, "items": items})


def answer(root, request):
    """A status, more headers and a body."""
    method, target, _ = request.split(" ", 2)
    path, _, query = target.partition("?")
    key = urllib.parse.unquote(
        gcs[2] if (gcs := GCS.match(path)) else path.removeprefix("/bucket/")
    )
    if "list-type" in query or (gcs and not key):
        counts["LIST"] += 1
        listing = gcs_listing if gcs else s3_listing
        return 200, "", listing(root, urllib.parse.parse_qs(query)).encode()
    counts[method] += 1
    try:
        size, md5, crc = facts(f"{root}/{key}")
    except OSError:
        return 404, "", b""
    if gcs and "alt=media" not in query:
        return 200, "", json.dumps(gcs_object(root, key)).encode()
    wanted = re.search(r"(?i)\nrange: bytes=(\d+)-(\d+)", request)
    first, last = map(int, wanted.groups()) if wanted else (0, size - 1)
    with open(f"{root}/{key}", "rb", 0) as file:
        body = os.pread(file.fileno(), last + 1 - first, first)
    headers = f'ETag: "{md5}"\r\nx-goog-generation: 1\r\nx-goog-hash: crc32c={crc}\r\n'
    if not wanted:
        return 200, headers, body
    return 206, f"{headers}Content-Range: bytes {first}-{last}/{size}\r\n", body


class Connection(asyncio.Protocol):
    def __init__(self, root, delay):
        self.root, self.delay, self.received = root, delay, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            request, self.received = self.received.decode(), b""
            asyncio.get_running_loop().call_later(self.delay, self.reply, request)

    def reply(self, request):
        status, headers, body = answer(self.root, request)
        head = f"HTTP/1.1 {status} -\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode()
        body = b"" if request.startswith("HEAD") else body
        counts["bytes"] += len(body)
        if not self.transport.is_closing():
            self.transport.write(head + body)


async def serve(root, delay):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(root, delay), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps({**counts, "seconds": time.process_time()}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--delay", type=float, default=0.05)
    args = parser.parse_args()
    asyncio.run(serve(args.folder, args.delay))
