"""The files of a language model, as its exporter or the Hub lays them out."""

import json
import os
import posixpath
from pathlib import Path
from typing import Any

from bevel.errors import BevelError, printable, quoted
from bevel.formats.hub import HubFile, hub_address

_MODEL_NAMES = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")


class Folder:
    """A local or `hf://` folder, or one .onnx file in such a folder or in its `onnx` subfolder."""

    def __init__(self, address: str) -> None:
        self._is_remote = bool(remote := hub_address(address))
        address = remote or os.path.abspath(os.path.expanduser(address))
        if not self._is_remote and not os.path.exists(address):
            raise BevelError(f"{quoted(address)} does not exist")
        is_file = address.endswith(".onnx") if self._is_remote else os.path.isfile(address)
        self._model = address if is_file else None
        self.address = posixpath.dirname(address) if is_file else address.rstrip("/")
        self._places = [self.address]
        if posixpath.basename(self.address) == "onnx":
            self._places.append(posixpath.dirname(self.address))

    def find(self, name: str, *, required: bool = False) -> Path | None:
        for place in self._places:
            if path := self._file(f"{place}/{name}", required and place == self._places[-1]):
                return path
        if required:
            raise BevelError(f"{quoted(self.address)} has no {name}")
        return None

    def text(self, name: str, *, required: bool = False) -> str | None:
        path = self.find(name, required=required)
        try:
            return path.read_text("utf-8-sig") if path else None
        except UnicodeError:
            raise BevelError(f"{quoted(path)} is not UTF-8 text") from None

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file's object, which is empty if there is no such file."""
        place = quoted(f"{self.address}/{name}")
        try:
            found = json.loads(self.text(name) or "{}")
        except (ValueError, RecursionError) as error:
            raise BevelError(f"{place} is not valid JSON: {printable(str(error))}") from None
        if not isinstance(found, dict):
            raise BevelError(f"{place} does not hold a JSON object")
        return found

    def model(self, named: str | None) -> str:
        """The model's address. `named` is what the folder's settings call it."""
        if self._model is not None:
            return self._model
        usual = [f"{inner}{name}" for inner in ("", "onnx/") for name in _MODEL_NAMES]
        for name in [posixpath.basename(named)] if named else usual:
            if self._file(address := f"{self.address}/{name}", required=False):
                return address
        others = [] if self._is_remote or named else sorted(Path(self.address).glob("*.onnx"))
        if len(others) == 1:
            return str(others[0])
        wanted = printable(named or " or ".join(_MODEL_NAMES))
        raise BevelError(f"{quoted(self.address)} has no {wanted}; name the .onnx file itself")

    def _file(self, address: str, required: bool) -> Path | None:
        if remote := HubFile.parse(address):
            return remote.download() if required else remote.download_if_there()
        return Path(address) if os.path.isfile(address) else None
