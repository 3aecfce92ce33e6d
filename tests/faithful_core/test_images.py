import struct

import pytest
from PIL import Image, ImageFile, ImageOps

from faithful_core.errors import UserError
from faithful_core.images import open_image


@pytest.mark.parametrize(
    ("mode", "color", "suffix", "options", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "png", {}, (255, 255, 255)),
        ("LA", (0, 0), "png", {}, (255, 255, 255)),
        ("P", 0, "gif", {"transparency": 0}, (255, 255, 255)),
        ("L", 90, "png", {}, (90, 90, 90)),
        ("I;16", 90 * 256, "png", {}, (90, 90, 90)),
        ("I;16", 300, "png", {"transparency": 300}, (255, 255, 255)),
        ("I;16", 90 * 257, "pgm", {}, (90, 90, 90)),
        ("F", 90 / 255, "tiff", {}, (90, 90, 90)),
        ("RGBA", (0, 0, 0, 51), "webp", {"lossless": True}, (204, 204, 204)),
        ("CMYK", (0, 255, 255, 0), "tiff", {}, (255, 0, 0)),
    ],
)
def test_open_image_converts_every_mode_to_rgb(tmp_path, mode, color, suffix, options, expected):
    Image.new(mode, (4, 4), color).save(tmp_path / f"a.{suffix}", **options)
    assert open_image(tmp_path / f"a.{suffix}").getpixel((0, 0)) == expected


@pytest.mark.parametrize("orientation", range(1, 9))
def test_open_image_applies_exif_orientation_once(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.frombytes("L", (3, 2), b"abcdef").save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as stored:
        upright = ImageOps.exif_transpose(stored).convert("RGB")
    for image in (once := open_image(tmp_path / "a.png"), ImageOps.exif_transpose(once)):
        assert (image.size, image.tobytes()) == (upright.size, upright.tobytes())


def test_open_image_ignores_malformed_exif_tag(tmp_path):
    orientation_tag = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0)
    malformed_tag = struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + orientation_tag + malformed_tag + bytes(4)
    Image.new("RGB", (30, 10)).save(tmp_path / "a.png", exif=exif)
    assert open_image(tmp_path / "a.png").size == (10, 30)


def test_open_image_rejects_truncated_or_oversized_image(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as lmms-eval leaves it
    Image.effect_noise((200, 200), 50).save(tmp_path / "a.jpg")
    with pytest.raises(UserError, match="truncated"):
        open_image((tmp_path / "a.jpg").read_bytes()[:2000])
    assert ImageFile.LOAD_TRUNCATED_IMAGES
    Image.new("1", (9000, 9000)).save(tmp_path / "b.png")
    with pytest.raises(UserError, match=r"b\.png: 9000 x 9000 is over"):
        open_image(tmp_path / "b.png")
