"""SHA-256 hashes of files, images and JSON values."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from faithful_core.images import ImageSource, open_image


def hash_file(path: Path) -> str:
    """Return the SHA-256 hash of the bytes of `path`."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None


def hash_image_pixels(image: ImageSource) -> str:
    """Return a SHA-256 hash of the decoded pixels, which is the same in any lossless format."""
    return hashlib.sha256(open_image(image).tobytes()).hexdigest()


def hash_json(*parts: Any) -> str:
    """Return a SHA-256 hash of JSON values. Key order does not affect it."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def hash_json_array(items: Iterable[Any]) -> str:
    """Return `hash_json(list(items))`, without holding the list or its JSON in memory."""
    encoder, digest = json.JSONEncoder(sort_keys=True), hashlib.sha256(b"[[")
    for index, item in enumerate(items):
        digest.update(f"{', ' if index else ''}{encoder.encode(item)}".encode())
    digest.update(b"]]")
    return digest.hexdigest()
