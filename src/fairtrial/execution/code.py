"""A study's own code, and its identity.

The study and each of its worker processes take identities through the same `Code`, so that they
agree on the key of every run and step.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from fairtrial.core.budget import Budget
from fairtrial.identity import Identity, identify
from fairtrial.identity.declared import declared_parts
from fairtrial.identity.dialect import PORTABLE, Dialect
from fairtrial.identity.objects import innermost

imported_files: dict[str, str] = {}  # by module, so that workers can import them alike


class Settings:
    """The base of a study's options, which are no part of any code's identity."""


@dataclass(frozen=True)
class KeyRules:
    """How keys are made. Only work that the first release stored needs other than the defaults."""

    dialect: Dialect = PORTABLE
    steps_follow_study: bool = True  # whether the study's version and files reach external steps


DEFAULT_KEY_RULES = KeyRules()


@dataclass(frozen=True)
class Code(Settings):
    """The agent and the scorer, with what the user declared of the agent's dependencies."""

    agent: Callable[..., Any]
    score: Callable[..., Any] | None
    model: type[BaseModel]  # the class of the configs
    version: str | None
    files: tuple[Path, ...]
    packages: tuple[str, ...]
    key_rules: KeyRules = DEFAULT_KEY_RULES

    @cached_property
    def declared_for_steps(self) -> dict[str, str]:
        """The study's version and files, as parts of the identity of an external step."""
        parts = declared_parts(innermost(self.agent), self.version, self.files, packages=())
        return {f"{label} of the study": value for label, value in parts.items()}

    def identity(
        self,
        function: object,
        version: str | None = None,
        files: Iterable[str | Path] = (),
        packages: Iterable[str] = (),
        *,
        local: bool = False,
    ) -> Identity:
        """The identity of any of the study's functions: the agent, the scorer or a step."""
        peers = [peer for peer in (self.agent, self.score) if peer not in (None, function)]
        identity = identify(
            function,
            version=version,
            files=files,
            packages=packages,
            space=self.model,
            peers=peers,
            local=local,
            skip=lambda value: isinstance(value, Settings | Budget),
            dialect=self.key_rules.dialect,
        )
        if self.key_rules.steps_follow_study:
            return replace(identity, study_parts=lambda: self.declared_for_steps)
        return identity

    def identities(self) -> list[Identity]:
        """The agent's, and the scorer's if there is one."""
        identities = [self.identity(self.agent, self.version, self.files, self.packages)]
        if self.score:
            identities.append(self.identity(self.score))
        return identities


def import_file(name: str, path: Path) -> ModuleType:
    """Execute the file at `path` as the module `name`."""
    file = str(path.absolute())
    module = ModuleType(name)
    module.__file__ = file
    sys.modules[name] = module
    imported_files[name] = file
    # Cached bytecode would miss an edit of the same size within the same second.
    exec(compile(path.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
