"""Decides by behaviour whether the study's code is still the code that made its recorded runs.

Identity reads code, and can err both ways: it misses a prompt in a file, and it takes a log line
for an edit. The store holds every step and model call of every run, so the agent and the scorer
can be run against it for nothing, and their requests and results compared with the record.

`recordings` finds the runs, and `player` replays one, with `answering` in place of the step cache.
`judging` says whether a set of them shows an edit, with `varying` to set aside text that differs on
every run. `deciding` turns that into the system address that the study goes on under, `keeping`
stores the finding, and `reasons` puts it into words.
"""
