"""What all our nodes share: the engine's files, and attributes to search by."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

from aiida.common.hashing import make_hash
from aiida.orm import Data
from aiida.orm.nodes.caching import NodeCaching
from aiida.repository import Repository

from aiida_msml.engine.records.hdf5 import FORMAT_VERSION
from aiida_msml.engine.records.molecule import Molecule


def molecule_attributes(molecule: Molecule) -> dict[str, Any]:
    return {"formula": molecule.formula, "charge": molecule.charge, "multiplicity": molecule.multiplicity}


class _HashFromKeys(NodeCaching):
    """AiiDA's own hash, without its database connection for each file. Every process hashes all its inputs."""

    def get_objects_to_hash(self) -> dict[str, Any]:
        node: Any = self._node
        if not node.is_stored or len(node.filenames) < 2 or node.backend.get_repository().key_format != "sha256":
            return super().get_objects_to_hash()
        return {
            "class": str(type(node)),
            "attributes": dict(node.base.attributes.items()),
            "repository_hash": make_hash({"__dirnames__": [], **node.keys_of_files()}),
            "computer_uuid": None,
        }


class RecordData(Data):
    suffix: ClassVar[str] = ".h5"
    _CLS_NODE_CACHING = _HashFromKeys

    @classmethod
    def from_file(cls, path: Path) -> Self:
        with path.open("rb") as stream:
            return cls.from_streams([stream])

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls.from_streams([BytesIO(content)])

    @classmethod
    def from_streams(cls, streams: Iterable[Any]) -> Self:
        node = cls()
        node._put(streams)
        node.base.attributes.set_many({"format_version": FORMAT_VERSION, **node.describe()})
        return node

    @classmethod
    def from_files_of(cls, nodes: Sequence[RecordData], attributes: dict[str, Any]) -> Self:
        """A node with those nodes' files, in order. Files that are in the repository are not copied."""
        node = cls()
        if nodes and all(source.is_stored and source.backend is node.backend for source in nodes):
            files = (source.base.repository.get_object(name) for source in nodes for name in source.filenames)
            listing = {cls._filename(index): file.serialize() for index, file in enumerate(files)}
            # AiiDA has no public name for this, which is how it gives a cached node the files of the original.
            node.base.repository._repository = Repository.from_serialized(node.backend.get_repository(), {"o": listing})
        else:
            node._put(stream for source in nodes for stream in source.streams())
        node.base.attributes.set_many({"format_version": FORMAT_VERSION, **attributes})
        return node

    @classmethod
    def _filename(cls, index: int) -> str:
        return f"{index:06}{cls.suffix}"

    def _put(self, streams: Iterable[Any]) -> None:
        for index, stream in enumerate(streams):
            self.base.repository.put_object_from_filelike(stream, self._filename(index))

    def describe(self) -> dict[str, Any]:
        """The attributes, as the files give them."""
        return {}

    @property
    def filenames(self) -> list[str]:
        return sorted(self.base.repository.list_object_names())

    def keys_of_files(self) -> dict[str, Any]:
        """Each file's key, by its name. Once they are stored, equal files have equal keys."""
        return {name: self.base.repository.get_object(name).key for name in self.filenames}

    def streams(self) -> Iterator[BinaryIO]:
        """Each file in turn, open until the next is asked for."""
        if not self.is_stored:
            for name in self.filenames:
                with self.base.repository.open(name, "rb") as stream:
                    yield stream
            return
        repository = self.backend.get_repository()  # keeps one connection, where `open` makes two for each file
        for name, key in self.keys_of_files().items():
            found = False
            for _, stream in repository.iter_object_streams([key]):
                found = True
                yield stream
            if not found:
                raise FileNotFoundError(f"The repository has lost the file {name} of node {self.pk}.")

    @contextmanager
    def stream(self) -> Iterator[BinaryIO]:
        """The file of a node that has only one."""
        [name] = self.filenames
        with self.base.repository.open(name, "rb") as stream:
            yield stream
