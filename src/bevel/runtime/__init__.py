"""Running models.

A `Session` opens a `CompiledModel`, which has an `Entry` for each choice of inputs and outputs.
An entry's `Program` compiles a `Variant` for each kind of feed, through `specializing` and then
`building`. In `running`, an executor binds a variant to sizes and launches it. `cache` keeps the
compiled model between processes, and `report` shows its plan and profile.
"""
