"""The model file: a NumPy .npz archive with a JSON tree and the arrays that it points to."""

import io
import json
import os
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.models.weights import Weights
from streamgp.online.members import Members
from streamgp.online.monitor import Monitor
from streamgp.online.schedule import Schedule
from streamgp.online.segments import RetainedSegments, Segment
from streamgp.online.shadow import FormerPlant, ShadowEvaluation
from streamgp.online.stream import Stream
from streamgp.online.supervisor import Refit, Supervisor
from streamgp.options import Isotropic, Options
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.selection.refit import Choice
from streamgp.signals.columns import Columns
from streamgp.writing import writing

FORMAT, VERSION = "streamgp model", 1

# Only these can be built from a file. Their names and fields are the format: a change to one
# needs a new VERSION and a migration of the tree in `read`.
_STATE = (
    Columns,
    Options,
    Isotropic,
    Stream,
    Supervisor,
    Members,
    Weights,
    Schedule,
    Monitor,
    ShadowEvaluation,
    FormerPlant,
)
_MODEL = (MultiOutputLearner, OutputLearner, LagGP, Posterior, OutputPrior, ActiveSet, MeanFunction)
_TUNING = (RetainedSegments, Segment, WarmStart, ModelStructure, Refit, Choice)
CLASSES = {each.__name__: each for each in (*_STATE, *_MODEL, *_TUNING)}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError),
    *(ValueError, KeyError, IndexError, TypeError, AttributeError, SyntaxError),
)


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Write to a new file beside `path`, then rename it: the old file survives any failure."""
    arrays: list[np.ndarray] = []
    tree = {"format": FORMAT, "version": VERSION, "content": _encode(content, arrays)}
    members = {f"array{index}": array for index, array in enumerate(arrays)}
    with writing(path) as file:
        header = np.frombuffer(json.dumps(tree).encode(), dtype=np.uint8)
        np.savez(file, allow_pickle=False, tree=header, **members)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = {name[:-4]: _array(archive, name) for name in archive.namelist()}
            tree = json.loads(arrays["tree"].tobytes())
            version = int(tree["version"])
            if tree["format"] != FORMAT:
                raise ValueError("another format")
            if version <= VERSION:
                return _decode(tree["content"], arrays)
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a streamgp model, or it is damaged or cut short ({error})"
            ) from None
    raise ValueError(
        f"{path} has format version {version}, and this streamgp reads up to {VERSION}: upgrade it"
    )


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # Reading the member whole verifies its checksum before anything in it is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"array{len(arrays) - 1}"}
    if is_dataclass(value):
        state = {each.name: _encode(getattr(value, each.name), arrays) for each in fields(value)}
        return {"class": type(value).__name__, "fields": state}
    if isinstance(value, dict):
        return {"dict": [[key, _encode(item, arrays)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return [_decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "tuple" in node:
        return tuple(_decode(node["tuple"], arrays))
    if "dict" in node:
        return {key: _decode(item, arrays) for key, item in node["dict"]}
    return CLASSES[node["class"]](**{k: _decode(v, arrays) for k, v in node["fields"].items()})
