"""The entry points: the identity of a function, and that of the methods of a config class."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairtrial.core.address import address
from fairtrial.identity.bindings import Bindings
from fairtrial.identity.classes import behaviour
from fairtrial.identity.declared import declared_parts
from fairtrial.identity.dialect import PORTABLE, Dialect
from fairtrial.identity.gaps import Gap
from fairtrial.identity.objects import innermost
from fairtrial.identity.ownership import Ownership
from fairtrial.identity.space import annotated_space, space_classes
from fairtrial.identity.state import MutableState
from fairtrial.identity.walk import DependencyWalk


@dataclass(frozen=True)
class Identity:
    """What decides a function's behaviour. Two identities compare by `parts` and `gaps`.

    Attributes:
        parts: A short digest, or a declared version, for each label.
        gaps: The things that the code refers to whose content is not covered.
        classes: The user's classes that the code reaches.
        ambient: The context variables and thread-locals that it reads, which a caller may set.
        bindings: A quick check that this identity is still current.
        dialect: The one in which the code is described.
        study_parts: Gives what the study declares of the outside world. It may read large files,
            so it is called only for a step that asks that world.
    """

    parts: dict[str, str]
    gaps: frozenset[Gap] = frozenset()
    classes: tuple[type, ...] = field(default=(), compare=False, repr=False)
    ambient: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    bindings: Bindings = field(default_factory=Bindings, compare=False, repr=False)
    dialect: Dialect = field(default=PORTABLE, compare=False, repr=False)
    study_parts: Callable[[], dict[str, str]] = field(default=dict, compare=False, repr=False)

    @cached_property
    def address(self) -> str:
        """The hash of the parts, and of nothing else."""
        return address("implementation", self.parts)

    @property
    def opaque(self) -> tuple[str, ...]:
        """The labels of the gaps."""
        return tuple(sorted({gap.label for gap in self.gaps}))

    @cached_property
    def external(self) -> "Identity":
        """This identity as that of a step which asks the outside world."""
        return replace(self, parts=self.parts | self.study_parts(), study_parts=dict)


def identify(
    fn: object,
    *,
    version: str | None = None,
    files: Iterable[str | Path] = (),
    packages: Iterable[str] = (),
    skip: Callable[[object], bool] | None = None,
    space: type | None = None,
    peers: Iterable[object] = (),
    local: bool = False,
    dialect: Dialect = PORTABLE,
) -> Identity:
    """The identity of `fn`, of the user's code and constants it reaches, and of what is declared.

    Args:
        fn: Any callable.
        version: A version that the user declared.
        files: Data files that count by their content.
        packages: Installed packages that count by their version.
        skip: Accepts the objects to leave out.
        space: The study's config class; by default the annotation of `fn`'s parameter `config` or
            `cfg`. Where the code names it, or a model or Enum inside it, only methods count. Any
            other model counts with its fields, since it may be the schema that a language model
            is asked to fill.
        peers: Functions that run beside `fn`, and may keep their counters in the same object.
        local: Whether `fn`'s own object or closure may have been made for one run. If so, what
            `fn` writes there counts, unless the peers reach it too.
        dialect: The version of Python whose way of describing code is followed.
    """
    entry = innermost(fn)
    ownership = Ownership(entry, skip, dialect)
    declared = declared_parts(entry, version, files, packages)

    state = MutableState(ownership, [fn])
    peers = list(peers)
    if state.touched and peers:
        peer_state = MutableState(ownership, peers)
        if local:
            global_state = MutableState(ownership, [entry], ignore_closure_of=entry)
            state.restrict_to(peer_state, global_state)
        state.add_unread_slots(peer_state)

    walk = DependencyWalk(ownership, state, space_classes(space or annotated_space(entry)))
    walk.run(fn)
    return _identity(walk, declared, dialect)


def identify_methods(cls: type, dialect: Dialect = PORTABLE) -> Identity:
    """The identity of the methods of a config class, and of the models and Enums inside it.

    Fields, bounds, defaults, options and validators are left out: they decide which configs
    exist, and each config is in the key of its own runs.
    """
    ownership = Ownership(cls, skip=None, dialect=dialect)
    space = space_classes(cls)
    members_by_class: dict[type, dict[str, Any]] = {}
    for space_class in sorted(space, key=lambda space_class: space_class.__qualname__):
        for base in filter(ownership.owns, space_class.__mro__):
            if members := behaviour(base, ownership, validators=False):
                members_by_class[base] = members

    methods = [member for members in members_by_class.values() for member in members.values()]
    walk = DependencyWalk(ownership, MutableState(ownership, methods), space)
    walk.run(list(members_by_class))
    return _identity(walk, declared={}, dialect=dialect)


def _identity(walk: DependencyWalk, declared: Mapping[str, str], dialect: Dialect) -> Identity:
    for label, value in declared.items():
        walk.declare(label, value)
    return Identity(
        parts=dict(sorted(walk.parts.items())),
        gaps=frozenset(walk.values.gaps),
        classes=tuple(visited for visited in walk.definitions if isinstance(visited, type)),
        ambient=tuple(walk.values.ambient),
        bindings=walk.values.bindings,
        dialect=dialect,
    )
