"""Steps: functions whose results are stored under the address of all that determines them."""
