"""What a worker process is sent before its first run. It is pickled, and never stored.

A run is stored under a key that the study made from its own reading of the code. So a worker takes
the identity of the code that it has loaded, and refuses to work if that is not the study's.
"""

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
from fairtrial.metering.context import Interceptor
from fairtrial.reads.inputs import Inputs
from fairtrial.steps.cache import Resume

_RUNTIME = f"fairtrial {VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class WorkerSpec:
    """The study's code, and the settings from which a worker builds its `Runner`."""

    code: Code
    addresses: list[str]  # of the agent and the scorer, as the study read them
    stream: Stream
    claimed: Sequence[str]
    retry_on: tuple[type[BaseException], ...]
    retries: int
    resume: Resume
    interceptor: Interceptor
    inputs: Inputs | None = None

    def packed(self) -> bytes:
        """This, with all that a new process needs in order to load it."""
        import_path = [str(Path(folder).absolute()) for folder in sys.path]
        pickled_spec = dumps(self, "The agent")
        # A plain tuple, so that a worker of another release can read far enough to say so.
        return pickle.dumps((_RUNTIME, import_path, imported_files, _cell_sources(), pickled_spec))

    @staticmethod
    def unpacked(message: bytes) -> "WorkerSpec":
        """Load what `packed` gave, and set up this process's imports like the study's."""
        study_runtime, import_path, study_files, cell_sources, pickled_spec = pickle.loads(message)
        if study_runtime != _RUNTIME:
            raise InputError(f"A worker has {_RUNTIME}. Install {study_runtime} there too.")
        sys.path[:] = dict.fromkeys([*import_path, *sys.path])
        linecache.cache.update(cell_sources)
        for module_name, file in study_files.items():
            if module_name.encode() in pickled_spec:  # the others belong to other studies
                try:
                    import_file(module_name, Path(file))
                except (Exception, SystemExit) as error:
                    raise InputError(_not_loaded(file, error)) from None
        spec: WorkerSpec = loads(pickled_spec, "The agent")
        if [identity.address for identity in spec.code.identities()] != spec.addresses:
            raise InputError(
                "A worker has other code or data than the study, so its results would be stored "
                "under the wrong key. Give it the same files, set no module's variables from "
                "outside it, and run the command again."
            )
        return spec


def _cell_sources() -> dict[str, Any]:
    """The source of a notebook's cells, which have no file. A function's identity needs it."""
    sources = {}
    for name, cache_entry in linecache.cache.items():
        match cache_entry:
            case (_size, None, _lines, _full_name):  # None in place of a modification time
                sources[name] = cache_entry
    return sources


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # with its file's name, by which its source is found
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def dumps(value: object, what: str) -> bytes:
    """Pickle something of the user's for a worker. `what` names it in the error."""
    stream = io.BytesIO()
    try:
        _Pickler(stream).dump(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to a worker process: {error!r:.200}. Define the agent and its "
            "clients in a module that the study imports, or use `fairtrial run`."
        ) from None
    return stream.getvalue()


def loads(pickled: bytes, what: str) -> Any:
    """The inverse of `dumps`, in a worker."""
    try:
        return pickle.loads(pickled)
    except (Exception, SystemExit) as error:
        raise InputError(_not_loaded(what, error)) from None


def _not_loaded(what: str, error: BaseException) -> str:
    return (
        f"{what} could not be loaded in a worker: {error!r:.300}. Workers need the same packages "
        "and files as the study, and importing a module must not run a study."
    )
