"""A path on any `pyarrow.fs` file system."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pyarrow import fs

from raysample.store.waiting import WithDeadlines

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem
    path: str

    @classmethod
    def of(cls, path: PathLike, filesystem: fs.FileSystem | None = None) -> "Location":
        """From a local path, a URI such as `s3://bucket/key`, or a path on `filesystem`."""
        text = os.fspath(path)
        if filesystem is None and "://" in text:
            filesystem, text = fs.FileSystem.from_uri(text)
        if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
            return cls(fs.LocalFileSystem(), str(Path(text).expanduser().resolve()))
        return cls(filesystem, text.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.filesystem, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.filesystem.type_name}://{self.path}"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def files(self) -> Any:
        """Its file system. Unless that is the local one, each call has a deadline."""
        return self.filesystem if self.is_local else WithDeadlines(self.filesystem, f"'{self}'")

    def info(self) -> fs.FileInfo:
        return self.files.get_file_info(self.path)

    def read(self) -> bytes:
        with self.files.open_input_stream(self.path) as stream:
            return bytes(stream.read())

    def write(self, content: bytes) -> None:
        with self.files.open_output_stream(self.path) as stream:
            stream.write(content)

    def children(self, recursive: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return self.files.get_file_info(selector)

    def names(self) -> list[str]:
        """Of its children."""
        return [child.base_name for child in self.children()]
