"""Schedules decide who trains next and what the replies change. They do no I/O and know no clock."""
