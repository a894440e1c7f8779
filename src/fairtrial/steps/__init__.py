"""Steps: functions whose results are stored under the address of all that determines them.

`decorator` and `declaration` turn a function into a step. For each `call`, `keying` derives the
key. `result` then has `reuse` look in the `cache` for an `entry` that fits, and otherwise has
`executing` make one. `codec` writes arguments and results as text, and `implementations` supplies
the identity of the code.
"""
