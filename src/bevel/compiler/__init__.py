"""From a graph to a variant. `driver` shows the stages in order."""
