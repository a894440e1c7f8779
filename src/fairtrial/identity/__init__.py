"""The identity of an implementation: a digest of the user's code and constants behind a result.

A stored run or step result is reused only if the code that produced it has the same identity. So
an identity has to meet two demands:

- It must change whenever the behaviour may have changed, or a stale result would be reused.
- It should change at no other time, or the user pays for the same work again. Comments, layout,
  the project's folder, the hash seed and the counters that an agent keeps make no difference.

Where the two conflict, the first wins. What cannot be looked into, such as a database connection,
is listed in `Identity.gaps`.

`identify` works in two passes, and never calls the function:

1. `state` finds the objects that the code writes to when it runs, such as caches and logs, which
   are left out. `effects` reads the writes and calls of one function from its bytecode.
2. `walk` visits everything that the entry point refers to. Each function, class and constant
   becomes a *part*, with a label such as "function retrieve" and a digest. `references` lists the
   names that a function reads, `source` digests its body, `classes` selects what counts in a
   class, and `values` digests a constant. `ownership` says where the user's code ends: a library
   counts by name alone. `dialect` keeps the version of Python out of all this.

The address of the identity is the hash of its parts, and comparing parts tells the user which
edit made a result stale.

Addresses are in users' stores, so everything that enters a digest is a stored format: the labels,
the tags in tokens, the order in which things are visited, and even whether a description is a list
or a tuple. The names of fairtrial's own classes enter too, when an agent refers to one of their
instances. tests/test_released_identities.py pins released addresses.
"""

from fairtrial.identity.api import Identity, identify, identify_methods

__all__ = ["Identity", "identify", "identify_methods"]
