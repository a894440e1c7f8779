"""A study's own code, and its identity."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from fairtrial.core.budget import Budget
from fairtrial.identity import Identity, identify

imported_files: dict[str, str] = {}  # by module, so that workers can import them alike


class Settings:
    """The base of a study's options, which are no part of any code's identity."""


@dataclass(frozen=True)
class Code(Settings):
    agent: Callable[..., Any]
    score: Callable[..., Any] | None
    model: type[BaseModel]
    version: str | None
    files: tuple[Path, ...]
    packages: tuple[str, ...]

    def identity(
        self,
        function: object,
        version: str | None = None,
        files: Iterable[str | Path] = (),
        packages: Iterable[str] = (),
        *,
        local: bool = False,
    ) -> Identity:
        return identify(
            function,
            version=version,
            files=files,
            packages=packages,
            space=self.model,
            peers=[each for each in (self.agent, self.score) if each not in (None, function)],
            local=local,
            skip=lambda value: isinstance(value, Settings | Budget),
        )

    def identities(self) -> list[Identity]:
        """The agent's, and the scorer's if there is one."""
        agent = self.identity(self.agent, self.version, self.files, self.packages)
        return [agent, self.identity(self.score)] if self.score else [agent]


def import_file(name: str, path: Path) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = file = imported_files[name] = str(path.absolute())
    # Cached bytecode would miss an edit of the same size within the same second.
    exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
