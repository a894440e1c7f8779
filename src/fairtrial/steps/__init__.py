"""Steps: functions whose results are stored under the address of all that determines them.

`decorator` and `declaration` turn a function into a step. On each call, `keying` derives the key,
and `call` either reuses the `entry` that the `cache` has for it or executes the function. `codec`
writes arguments and results as text, and `implementations` supplies the identity of the code.
"""
