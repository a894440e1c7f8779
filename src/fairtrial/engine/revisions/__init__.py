"""Runs the working tree and a git revision side by side, each in processes of its own.

The danger throughout is that the baseline quietly uses something of the working tree's. Both arms
would then be the same, and any change would pass.

    checkout     a copy of the revision in a temporary folder, and how the working tree differs
    revision     that copy with its study, and what the two arms have in common
    surroundings the baseline's import path and variables, moved into that copy
    guards       in an arm's process: redirects imports, and refuses reads of the working tree
    loading      finds the study in an arm's process
    runners      the agent's half of a run, and the scorer's
    arm          a process that runs one of those
    arms         starts those processes, and has the working tree's scorer judge both
"""
