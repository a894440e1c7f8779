"""Meters model calls at the HTTP transport of their SDK.

`client` puts a `transport` under a copy of the user's client. For each model call the transport
makes an `exchange`, which reserves and settles its usage. `wire` knows the APIs' formats, `bills`
reads the usage in a reply, and `prices` turns it into dollars. `request_key` says which headers
make a call a different one. Outside a study, `relay` streams replies.

For clients that nobody has wrapped, `interception` installs the `patches`, and `endpoints` tells
their model calls from other requests. Another program's calls come through the `proxy`.
"""
