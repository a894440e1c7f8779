"""Identify a function, or the behaviour of a config class."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fairtrial.core.address import address
from fairtrial.identity.bindings import Bindings
from fairtrial.identity.classes import behaviour
from fairtrial.identity.declared import declared_parts
from fairtrial.identity.objects import innermost
from fairtrial.identity.origin import Origin
from fairtrial.identity.space import annotated_space, space_classes
from fairtrial.identity.state import State
from fairtrial.identity.walk import Walk


@dataclass(frozen=True)
class Identity:
    """What decides a function's behaviour, as a short digest or a version for each label.

    `opaque` names the things it refers to whose content is not covered.
    """

    parts: dict[str, str]
    opaque: tuple[str, ...] = ()
    classes: tuple[type, ...] = field(default=(), compare=False, repr=False)  # the user's
    ambient: tuple[Any, ...] = field(default=(), compare=False, repr=False)  # set by a caller
    bindings: Bindings = field(default_factory=Bindings, compare=False, repr=False)

    @cached_property
    def address(self) -> str:
        """A function of the parts alone."""
        return address("implementation", self.parts)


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
) -> Identity:
    """The identity of `fn`, of the user's code and constants it reaches, and of what is declared.

    Objects that `skip` accepts are left out. `space` is the study's config class: where the code
    names it, or a model or Enum inside it, only methods count. It defaults to the annotation of
    `fn`'s parameter `config` or `cfg`. Any other model counts with its fields, since it may be
    the schema that a model is asked to fill. `peers` are functions that run beside `fn`, and may
    keep their counters in the same object. With `local`, what `fn` writes in its own object or
    closure counts, unless the peers reach it too.
    """
    entry = innermost(fn)
    origin = Origin(entry, skip)
    declared = declared_parts(entry, version, files, packages)
    state = State(origin, [fn])
    if state.touched and (peers := list(peers)):
        state.compare(State(origin, peers), State(origin, [entry], entry) if local else None)
    walk = Walk(origin, state, space_classes(space or annotated_space(entry)))
    walk.run(fn)
    return _identity(walk, declared)


def identify_methods(cls: type) -> Identity:
    """The identity of the methods of a config class, and of the models and Enums inside it.

    Fields, bounds, defaults, options and validators are left out: they decide which configs
    exist, and each config is in the key of its own runs.
    """
    origin = Origin(cls, None)
    space = space_classes(cls)
    members = {
        base: found
        for each in sorted(space, key=lambda each: each.__qualname__)
        for base in each.__mro__
        if origin.owns(base) and (found := behaviour(base, origin, validators=False))
    }
    methods = [member for found in members.values() for member in found.values()]
    walk = Walk(origin, State(origin, methods), space)
    walk.run(list(members))
    return _identity(walk, {})


def _identity(walk: Walk, declared: Mapping[str, str]) -> Identity:
    for label, value in declared.items():
        walk.declare(label, value)
    classes = tuple(each for each in walk.documented if isinstance(each, type))
    parts = dict(sorted(walk.parts.items()))
    return Identity(parts, tuple(sorted(walk.opaque)), classes, tuple(walk.ambient), walk.bindings)
