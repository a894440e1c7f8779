"""Decides what paired runs prove. The package is pure: values go in, and a verdict comes out.

Studies and `compare` take the same way to a verdict:

1. `claims` lists what a pass must prove.
2. `table` holds the runs of both arms, in named columns.
3. A method from `methods`, chosen by name, tests the claims on the table and gives a `Finding`.
4. `gates` combines the finding with the checks that can withhold a pass or force a fail.

`assessment` takes these steps for a proposal and its evidence, and `live` for a running proof.
"""
