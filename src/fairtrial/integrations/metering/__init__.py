"""Meters the OpenAI and Anthropic SDKs at their HTTP transport.

`client` puts a `transport` under a copy of the user's client. For each model call the transport
makes an `exchange`, which reserves and settles its usage. `wire` reads that usage from the APIs'
requests and replies, and `prices` turns it into dollars. Outside a study, `relay` streams replies.
"""
