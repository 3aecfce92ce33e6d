"""Download the files of a dataset to the cache, each once. An interrupted download resumes."""

import hashlib
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from faithful_core.errors import UserError, exceeds_failure_budget
from faithful_core.files import write_atomically
from faithful_core.images import open_image
from judges.settings import read_settings

if TYPE_CHECKING:
    from httpx2 import Client

MAX_DOWNLOAD_BYTES = 50_000_000

_WORKER_COUNT = 8
_TIMEOUT_SECONDS = 30
_GONE_STATUS_CODES = (404, 410)
# S3 denies access to a deleted object, but so does a proxy to any URL.
_DENIED_STATUS_CODES = (401, 403, 451)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _DownloadFailure:
    """Why a URL gave no file. `is_transient` is true if the server or the network failed."""

    cause: str
    is_transient: bool = False


def download_file(url: str) -> Path:
    """Return the cached file of `url`, with its suffix. Raise `UserError` if it is unavailable."""
    path = _get_cache_path(url).with_suffix(PurePosixPath(url).suffix)
    if not path.exists():
        with _create_client() as client:
            content = _fetch_content(client, url, path)
        if isinstance(content, _DownloadFailure):
            raise UserError(f"Cannot download {url}: {content.cause}.")
        write_atomically(path, content)
    return path


def download_images(urls: Iterable[str]) -> dict[str, Path]:
    """Return the cached image of each URL that is available, and log the number of the others.

    A URL that is gone, or that gives no image, is recorded and never requested again.

    Raises:
        UserError: No image is available, or the network failed for over 5% of them.
    """
    distinct_urls = list(dict.fromkeys(urls))
    with _create_client() as client, ThreadPoolExecutor(_WORKER_COUNT) as pool:
        results = list(pool.map(partial(_download_image, client), distinct_urls))
    paths, failures = {}, []
    for url, result in zip(distinct_urls, results, strict=True):
        if isinstance(result, Path):
            paths[url] = result
        else:
            failures.append((url, result))
    if failures:
        url, failure = max(failures, key=lambda item: item[1].is_transient)
        message = (
            f"{len(failures):,} of {len(distinct_urls):,} images are unavailable, such as {url} "
            f"({failure.cause})."
        )
        transient_count = sum(failure.is_transient for _, failure in failures)
        if not paths or exceeds_failure_budget(transient_count, len(distinct_urls)):
            raise UserError(f"{message} Run the same command again to resume the download.")
        _logger.warning("%s", message)
    return paths


def _get_cache_path(url: str) -> Path:
    directory = read_settings().cache_dir.expanduser().absolute() / "downloads"
    return directory / hashlib.sha256(url.encode()).hexdigest()


def _create_client() -> "Client":
    import httpx2

    return httpx2.Client(follow_redirects=True, timeout=_TIMEOUT_SECONDS)


def _download_image(client: "Client", url: str) -> Path | _DownloadFailure:
    path = _get_cache_path(url)
    if path.exists():
        return path
    content = _fetch_content(client, url, path)
    if isinstance(content, _DownloadFailure):
        return content
    try:
        open_image(content)
    except UserError:
        return _record_gone(path, "it is not an image")
    write_atomically(path, content)
    return path


def _fetch_content(client: "Client", url: str, path: Path) -> bytes | _DownloadFailure:
    """Request `url`, unless it is recorded as gone beside its cache file `path`."""
    import httpx2
    from huggingface_hub import constants

    if (marker := path.with_suffix(".gone")).exists():
        return _DownloadFailure(f"{marker.read_text(encoding='utf-8')}; to retry, delete {marker}")
    if constants.HF_HUB_OFFLINE:
        return _DownloadFailure("HF_HUB_OFFLINE is set", is_transient=True)
    try:
        with client.stream("GET", url) as response:
            status = response.status_code
            if status in _GONE_STATUS_CODES:
                return _record_gone(path, f"HTTP {status}")
            if not response.is_success:
                return _DownloadFailure(f"HTTP {status}", status not in _DENIED_STATUS_CODES)
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_DOWNLOAD_BYTES:
                    return _record_gone(path, f"it is over {MAX_DOWNLOAD_BYTES:,} bytes")
            return bytes(content)
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        return _DownloadFailure("it is not an HTTP URL")
    except httpx2.HTTPError as error:
        return _DownloadFailure(str(error) or type(error).__name__, is_transient=True)


def _record_gone(path: Path, cause: str) -> _DownloadFailure:
    write_atomically(path.with_suffix(".gone"), cause)
    return _DownloadFailure(cause)
