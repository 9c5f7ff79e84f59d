"""Sensor signals: from raw recordings to windows, split so that no sample is in two splits."""
