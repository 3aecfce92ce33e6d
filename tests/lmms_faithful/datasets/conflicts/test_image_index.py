import pytest

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.image_index import ImageIndex


def test_image_index_searches_subdirectories_and_rejects_ambiguous_name(tmp_path):
    for name in ("one/1.JPG", "one/2.jpg", "two/2.jpg"):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).touch()
    image_index = ImageIndex(tmp_path / "images", tmp_path / "dataset")
    assert image_index.find_image("1") == "../images/one/1.JPG"
    assert image_index.find_image("two\\2.jpg") == "../images/two/2.jpg"
    assert image_index.find_image("3") is None
    with pytest.raises(UserError, match="matches both"):
        image_index.find_image("2.jpg")
