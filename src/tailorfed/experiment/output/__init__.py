"""What a run shows and writes: progress, results, the report and predictions."""
