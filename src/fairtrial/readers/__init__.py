"""Reads tasks and recorded results from files as people really save them.

`tasks` and `results` are the two entry points. `files` chooses a file's parser, and every parser
gives either a `table` or JSON documents. `logs` knows the formats of evaluation tools, and
`results` explains how a table becomes each system's runs.

Whatever is guessed or skipped is reported in a note. Where a wrong guess could change a verdict or
lose records, the file is refused, with the option that settles the question.
"""

from fairtrial.readers.tasks import read_tasks

__all__ = ["read_tasks"]
