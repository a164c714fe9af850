"""Filling the cache ahead of time, for this user and, if that is root, for the others too."""

from collections.abc import Sequence
from typing import Any

from bevel import formats
from bevel.errors import BevelError
from bevel.jit import store
from bevel.runtime.cache.sharing import readers_of, share
from bevel.runtime.session import Session


def warm(models: Sequence[str], **options: Any) -> None:
    """Public models go first, since a process asks the cache only once for what all models need."""
    for model in sorted(models, key=lambda name: not readers_of([formats.locate(name)]).everyone):
        store.used.clear()
        contents = Session(model, **options)._model.contents
        if message := store.trouble():
            raise BevelError(message)
        if contents is not None:
            share(list(store.used), readers_of(contents.files))
