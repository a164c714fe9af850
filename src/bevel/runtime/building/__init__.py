"""From a typed graph to a variant: where each node runs, the partitions, and the copies."""
