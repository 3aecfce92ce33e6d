"""Find image files at any depth of a directory. Visual Genome's are in two subdirectories."""

import os
from collections import defaultdict
from pathlib import Path, PurePosixPath

from faithful_core.errors import InvalidArgumentError

_IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


class ImageIndex:
    """The image files under a directory. `relative_path` leads to it from the dataset directory."""

    def __init__(self, image_directory: Path, dataset_directory: Path) -> None:
        if not image_directory.is_dir():
            raise InvalidArgumentError("images", f"{image_directory} is not a directory.")
        self._directory = image_directory
        self.relative_path = Path(
            os.path.relpath(image_directory.resolve(), dataset_directory.resolve())
        ).as_posix()
        self._paths_by_stem: dict[str, list[str]] = defaultdict(list)
        for parent, _, names in os.walk(image_directory, followlinks=True):
            subdirectory = Path(parent).relative_to(image_directory)
            for path in (subdirectory / name for name in sorted(names)):
                if path.suffix.lower() in _IMAGE_SUFFIXES:
                    self._paths_by_stem[path.stem].append(path.as_posix())

    def __len__(self) -> int:
        return sum(map(len, self._paths_by_stem.values()))

    def find_image(self, name: str) -> str | None:
        """Return the path, from the dataset directory, of the image with this file name or id."""
        requested = PurePosixPath(name.replace("\\", "/"))
        stem = requested.stem if requested.suffix.lower() in _IMAGE_SUFFIXES else name
        matches = self._paths_by_stem.get(stem, [])
        if len(matches) > 1:
            matches = (
                [path for path in matches if path == str(requested)]
                or [path for path in matches if PurePosixPath(path).match(name)]
                or matches
            )
        if len(matches) > 1:
            raise InvalidArgumentError(
                "images",
                f"image {name} matches both {matches[0]} and {matches[1]} in {self._directory}. "
                "Choose a directory that contains only one of them.",
            )
        return f"{self.relative_path}/{matches[0]}" if matches else None
