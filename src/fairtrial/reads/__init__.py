"""Evidence of what runs depend on: the files and variables that they read, and the user's source.

Identity reads code, and replay compares behaviour. Neither sees into a stored step, a subprocess or
an agent that cannot be replayed. So each run and each step is stored with a digest of all that it
read, and is used again only while those digests hold. No key depends on them.

`hooks` notices reads, and `recording` gives each to the run or step that made it. `relevance` and
`secrets` say what must be left out, and `digests` and `scripts` digest the rest. For source,
`statements` splits a module with the help of `syntax` and `source_digests`, and `program` picks the
statements that count. `inputs` puts these together, and compares a record with today.

`import fairtrial` imports this package, so this module imports nothing.
"""
