"""The parts of `engine/comparing.py`, which judges runs that were recorded elsewhere.

system    one system's runs, sorted and summarised
pair      two systems' runs on one list of tasks, and the units that those tasks form
testing   the test of the claims on one arrangement of the units
fields    the columns that describe the task, and the slices that they give
copies    the tasks that are one question under several ids
looks     what makes it safe to look again at a growing file, and the advice on doing so
"""
