"""Messages, the round and aggregation: the parts that gateway and cloud share."""
