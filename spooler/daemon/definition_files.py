"""Reads the definitions that lie beside bpspool.toml, in Grid Engine's formats."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from spooler.dialects.gridengine import complex_text, definitions, quota_text
from spooler.model.resources import QuotaSet, Resource
from spooler.model.site import Definition

Reader = Callable[[bytes, str], Iterable[Definition]]


def _reader(model: type[Definition]) -> Reader:
    if model is Resource:
        return lambda content, path: map(complex_text.as_built_in, complex_text.read(content, path))
    if model is QuotaSet:
        return quota_text.read
    return lambda content, path: [definitions.FORMATS[model].read(content, path)]


def read_definitions(directory: Path) -> Iterator[tuple[Definition, Path]]:
    for model, name in definitions.FOLDERS.items():
        folder = directory / name
        for file in sorted(folder.glob("[!.]*[!~]")) + sorted(folder.glob("[!.~]")):
            if file.is_file():
                yield from ((each, file) for each in _reader(model)(file.read_bytes(), str(file)))
