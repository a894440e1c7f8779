"""Runs a program in any language as an agent.

`command` is the agent. It reads its `command_line` for the files that identify it, starts a
`process` whose model calls go through the metering proxy, and has `connections` watch for others.
"""
