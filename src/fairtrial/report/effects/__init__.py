"""Estimates what each setting does, from the runs of a search. No verdict rests on this.

    settings    turns configs into features, with one group of columns for each setting
    levels      gives each config's level of a score or a metric, allowing for the tasks that it met
    regression  fits the levels to the features, and gives any contrast of configs an interval
    twins       finds settings that left every run as it was, which needs no model

Search is no designed experiment. It changes several settings at once, returns to what did well, and
drops a config after a few tasks. Comparing the mean with and without a value would therefore credit
a setting with the work of those that it was tried beside, and with the ease of its tasks. Here all
settings are fitted together, so an effect that the runs cannot separate gets a wide interval.
"""
