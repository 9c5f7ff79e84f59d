"""The coordinator. A team is created (`admin`), agrees on its columns (`founding`), trains (`training`) and reports
(`ending`).

`server` answers requests and gives each team a thread, which runs `driver`. `records` is the database beneath them all.
"""
