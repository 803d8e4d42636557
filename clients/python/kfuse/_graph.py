"""Graphs, as frameworks export them."""

import json
import os
from pathlib import Path
from typing import Any

from kfuse import _native

_FORMATS = {
    ".pb": _native.FORMAT_BINARY,
    ".json": _native.FORMAT_JSON,
    ".txtpb": _native.FORMAT_TEXT,
}


def to_json(message: dict[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode()


def with_fields(message: dict[str, Any], others: bytes) -> "Graph":
    """`others` is a JSON object with more of the graph's fields. Neither is empty."""
    graph = Graph(message)
    graph._json = graph._json[:-1] + b"," + others[1:]
    return graph


class Graph:
    """An op graph without its weights. `message` is a kfuse.v1.Graph in protobuf's JSON form."""

    def __init__(self, message: dict[str, Any]) -> None:
        self._json = to_json(message)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph in the form that the suffix names: .pb, .json or .txtpb."""
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in _FORMATS:
            raise ValueError(f"a graph is saved as {', '.join(_FORMATS)}, not as {path.name!r}")
        convert = _native.library().kfuse_graph_convert
        path.write_bytes(
            _native.call_for_bytes(
                convert, self._json, len(self._json), _native.FORMAT_JSON, _FORMATS[suffix]
            )
        )
