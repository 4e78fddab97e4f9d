"""The container: an uncompressed .npz archive of a JSON tree and the arrays that it points to."""

import io
import json
import math
import os
import tokenize
import zipfile
from typing import Any, BinaryIO

import numpy as np

from streamgp.writing import FilePath, writing

Arrays = dict[str, np.ndarray]
_TREE, _POINTER = "tree", "$array"
_LONGEST_TREE = 2**25  # bytes


def write(path: FilePath, tree: dict[str, Any]) -> None:
    """Each array in the tree becomes a member, named by its place."""
    arrays: dict[str, Any] = {}
    text = json.dumps(_without_arrays(tree, "", arrays)).encode()
    content = io.BytesIO()  # zipfile cannot write to every device
    np.savez(content, **{_TREE: np.frombuffer(text, np.uint8)}, **arrays)  # type: ignore[arg-type]
    with writing(path) as file:
        file.write(content.getbuffer())


def read(file: BinaryIO) -> tuple[Any, Arrays]:
    """The tree and the arrays, which take no more memory than the file has bytes."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(each.compress_type != zipfile.ZIP_STORED for each in members):
            raise ValueError("the archive must not be compressed")
        claimed = sum(max(each.file_size, each.compress_size) for each in members)
        if claimed > os.fstat(file.fileno()).st_size:
            raise ValueError("the archive's members are larger than the file")
        # Reading a member whole verifies its checksum before anything in it is believed.
        arrays = {
            each.filename.removesuffix(".npy"): _array(each.filename, archive.read(each))
            for each in members
        }
    if _TREE not in arrays or arrays[_TREE].nbytes > _LONGEST_TREE:
        raise ValueError(f"the archive must have a {_TREE} of at most {_LONGEST_TREE:,} bytes")
    return json.loads(arrays.pop(_TREE).tobytes()), arrays


def with_arrays(node: Any, arrays: Arrays) -> Any:
    """The tree with each pointer replaced by its array."""
    if isinstance(node, list):
        return [with_arrays(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if _POINTER in node:
        return take(arrays, node[_POINTER])
    return {key: with_arrays(item, arrays) for key, item in node.items()}


def take(arrays: Arrays, name: str) -> np.ndarray:
    """Remove an array: pointing to one many times would multiply a small file."""
    if name not in arrays:
        raise ValueError(f"the array {name} is missing, or is used twice")
    return arrays.pop(name)


def _without_arrays(node: Any, place: str, arrays: Arrays) -> Any:
    if isinstance(node, np.ndarray):
        if node.dtype.kind not in "fiub":
            raise ValueError(f"{place[1:]} cannot be saved: it is an array of {node.dtype}")
        arrays[place[1:]] = np.asarray(node, order="C")
        return {_POINTER: place[1:]}
    if isinstance(node, dict):
        return {key: _without_arrays(item, f"{place}/{key}", arrays) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [_without_arrays(item, f"{place}/{i}", arrays) for i, item in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _array(name: str, content: bytes) -> np.ndarray:
    """NumPy's own reader would allocate whatever the header claims."""
    header = io.BytesIO(content)
    try:
        np.lib.format.read_magic(header)
        shape, transposed, dtype = np.lib.format.read_array_header_1_0(header)
    except (ValueError, SyntaxError, tokenize.TokenError):
        raise ValueError(f"{name} is not a NumPy array") from None
    if dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold numbers, not {dtype}")
    if math.prod(shape) * dtype.itemsize != len(content) - header.tell():
        raise ValueError(f"{name} does not hold an array of its stated shape {shape}")
    flat = np.frombuffer(content, dtype, offset=header.tell())
    array = flat.reshape(shape, order="F" if transposed else "C")
    return array.astype(dtype.newbyteorder("="), order="C")
