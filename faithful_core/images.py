"""Decode images to upright RGB, and encode them as data URLs."""

import base64
import io
import stat
import struct
import threading
from pathlib import Path

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from faithful_core.errors import UserError

ImageSource = Path | str | bytes | Image.Image

MAX_PIXELS = 80_000_000

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _StrictDecoding:
    """Disables Pillow's `LOAD_TRUNCATED_IMAGES` while any thread is in the context.

    Importing lmms-eval enables it for the process, which pads truncated files with gray.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._active_count:
                self._previous_setting = ImageFile.LOAD_TRUNCATED_IMAGES
                ImageFile.LOAD_TRUNCATED_IMAGES = False
            self._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            if not self._active_count:
                ImageFile.LOAD_TRUNCATED_IMAGES = self._previous_setting


_strict_decoding = _StrictDecoding()


def open_image(source: ImageSource, *, draft_side: int | None = None) -> Image.Image:
    """Decode `source` to RGB, apply its EXIF orientation, and composite transparency on white.

    Args:
        source: A path, the content of a file, or an image.
        draft_side: If given, a JPEG may be decoded at a smaller scale, which is faster, as long as
            its longer side keeps this many pixels.

    Raises:
        UserError: The image is unreadable, truncated, or larger than `MAX_PIXELS`.
    """
    try:
        if isinstance(source, Image.Image):
            return _convert_to_upright_rgb(source)
        if not isinstance(source, bytes) and not stat.S_ISREG(Path(source).stat().st_mode):
            raise ValueError("it is not a regular file")  # reading a pipe may never end
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            if draft_side and (scale := max(image.size) // draft_side) > 1:
                image.draft(None, (max(1, image.width // scale), max(1, image.height // scale)))
            return _convert_to_upright_rgb(image)
    except Image.DecompressionBombError:
        cause = f"it has over {MAX_PIXELS:,} pixels"
    except (UnidentifiedImageError, IndexError, struct.error):
        cause = "it is corrupt, or in a format that Pillow cannot read. Save it as PNG or JPEG"
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    name = f" {source}" if isinstance(source, Path | str) else ""
    raise UserError(f"cannot read the image{name}: {cause}.")


def encode_data_url(
    source: ImageSource, max_side: int, quality: int = 80, **jpeg_options: int
) -> str:
    """Return `source` as a JPEG data URL, scaled down so that no side exceeds `max_side`."""
    image = open_image(source)
    image.thumbnail((max_side, max_side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality, **jpeg_options)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
    with _strict_decoding:
        image.load()
    # `ImageOps.exif_transpose` also rewrites the other tags, and crashes on a malformed one.
    transpose = _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode.startswith(("I", "F")):
        image = _rescale_to_8_bits(image)
    if image.has_transparency_data:
        rgba_image = image if image.mode == "RGBA" else image.convert("RGBA")
        rgb_image = Image.new("RGB", image.size, "white")
        rgb_image.paste(rgba_image, mask=rgba_image)
    else:
        rgb_image = image.convert("RGB")
    # Otherwise the next reader would rotate it again, or apply a CMYK profile to it.
    rgb_image.info = {}
    return rgb_image if transpose is None else rgb_image.transpose(transpose)


def _rescale_to_8_bits(image: Image.Image) -> Image.Image:
    """Rescale a 16-bit or floating-point grayscale image, which `Image.convert` would clip."""
    import numpy

    levels = numpy.nan_to_num(numpy.asarray(image))
    white_levels = [65535] if image.mode.startswith("I;16") else [1, 255, 65535]
    white_level = next((level for level in white_levels if levels.max() <= level), None)
    if white_level is None or levels.min() < 0:
        raise ValueError("its gray levels have no known range. Save it with 8 or 16 bits")
    gray_levels = (levels * numpy.float32(255 / white_level)).round().astype("uint8")
    if "transparency" in image.info:
        gray_levels[levels == image.info["transparency"]] = 255
    return Image.fromarray(gray_levels)
