"""Meters the OpenAI and Anthropic SDKs at their HTTP transport."""
