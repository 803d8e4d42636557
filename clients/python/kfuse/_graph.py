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


class Graph:
    """An op graph without its weights. `message` is a kfuse.v1.Graph in protobuf's JSON form."""

    def __init__(self, message: dict[str, Any]) -> None:
        self._json = json.dumps(message, separators=(",", ":"), allow_nan=False).encode()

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
