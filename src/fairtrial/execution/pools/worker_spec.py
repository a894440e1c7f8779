"""What a worker process is sent before its first run. It is pickled, and never stored."""

import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from fairtrial.core.draws import Stream
from fairtrial.core.errors import InputError
from fairtrial.core.version import VERSION
from fairtrial.execution.code import Code, import_file, imported_files
from fairtrial.steps.cache import Resume

_RUNTIME = f"fairtrial {VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class WorkerSpec:
    code: Code
    addresses: list[str]  # of the agent and the scorer, as the study read them
    stream: Stream
    claimed: Sequence[str]
    retry_on: tuple[type[BaseException], ...]
    retries: int
    resume: Resume

    def packed(self) -> bytes:
        # A notebook's cells have no file, and a function's identity comes from its source.
        cells = {
            n: each for n, each in linecache.cache.items() if len(each) == 4 and each[1] is None
        }
        path = [str(Path(each).absolute()) for each in sys.path]
        return pickle.dumps((_RUNTIME, path, imported_files, cells, dumps(self, "The agent")))

    @staticmethod
    def unpacked(message: bytes) -> "WorkerSpec":
        version, path, files, cells, pickled = pickle.loads(message)
        if version != _RUNTIME:
            raise InputError(f"A worker has {_RUNTIME}. Install {version} there too.")
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        linecache.cache.update(cells)
        try:
            for name, file in files.items():
                if name.encode() in pickled:
                    import_file(name, Path(file))
        except (Exception, SystemExit) as error:
            raise InputError(_not_loaded(file, error)) from None
        worker_spec: WorkerSpec = loads(pickled, "The agent")
        if [each.address for each in worker_spec.code.identities()] != worker_spec.addresses:
            raise InputError(
                "A worker has other code or data than the study, so its results would be stored "
                "under the wrong key. Give it the same files, set no module's variables from "
                "outside it, and run the command again."
            )
        return worker_spec


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # with its file's name, by which its source is found
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def dumps(value: object, what: str) -> bytes:
    try:
        _Pickler(stream := io.BytesIO()).dump(value)
        return stream.getvalue()
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to a worker process: {error!r:.200}. Define the agent and its "
            "clients in a module that the study imports, or use `fairtrial run`."
        ) from None


def loads(pickled: bytes, what: str) -> Any:
    try:
        return pickle.loads(pickled)
    except (Exception, SystemExit) as error:
        raise InputError(_not_loaded(what, error)) from None


def _not_loaded(what: str, error: BaseException) -> str:
    return (
        f"{what} could not be loaded in a worker: {error!r:.300}. Workers need the same packages "
        "and files as the study, and importing a module must not run a study."
    )
