"""The small-cell rule: nothing that leaves a site, or is in a report, describes only a few people."""

FEWEST_PEOPLE = 5
