"""From a language model's graph to the step that a `Generator` runs.

`step_graph` gives a step that is right for any decoder: it shows the model the filled rows of each
buffer as its past, and stores the new rows of its present. `tighten` then takes out of each variant
what it can of the copying, the masks, the unwanted logits and the sizes that change with the past.
"""
