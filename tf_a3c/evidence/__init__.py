"""What `play` can show of a policy beyond its score: logs, comparisons and the report."""
