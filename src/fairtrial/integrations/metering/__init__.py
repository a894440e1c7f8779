"""Meters the OpenAI and Anthropic SDKs at their HTTP transport.

`client` puts a `transport` under a copy of the user's client. For each model call the transport
makes an `exchange`, which reserves and settles its usage. `wire` knows the APIs' formats, `bills`
reads the usage in a reply, and `prices` turns it into dollars. `request_key` says which headers
make a call a different one. Outside a study, `relay` streams replies.
"""
