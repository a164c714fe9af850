"""Files on the Hugging Face Hub, named hf://org/repo/file or hf://org/repo@revision/file."""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from bevel.errors import BevelError, printable, quoted


def shared_blobs_above(folder: Path) -> list[Path]:
    """If `folder` is in the Hub's cache, the store where that keeps files for all repositories."""
    stores = (parent / "blobs" for parent in folder.resolve().parents)
    return [store for store in stores if os.path.exists(store / ".huggingface-shared-blobs")]


def is_cached_blob(real: Path) -> bool:
    """Whether a file is one of those that the links in the Hub's cache lead to."""
    if real.parent.name == "blobs" and os.path.isdir(real.parent.parent / "snapshots"):
        return True
    return any(real.is_relative_to(store) for store in shared_blobs_above(real.parent))


class HubFile(NamedTuple):
    repo: str
    revision: str | None
    name: str

    @classmethod
    def parse(cls, source: object) -> "HubFile | None":
        """None for anything but a Hub address. One slash will do, as `Path` leaves only one."""
        address = re.fullmatch(r"hf:/+(.*)", str(source), re.DOTALL)
        if address is None:
            return None
        parts = re.fullmatch(r"([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address[1])
        if parts is None:
            raise BevelError(f"{quoted(source)} is not of the form hf://org/repo/file")
        return cls(parts[1], parts[2], parts[3])

    def beside(self, name: str) -> "HubFile":
        return self._replace(name=posixpath.join(posixpath.dirname(self.name), name))

    def download(self) -> Path:
        """The file in the Hub's own cache. A progress bar shows while it is fetched."""
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repo, self.name, revision=self.revision))
        # The client lets through errors of its HTTP and transfer libraries, which share no base.
        except Exception as error:
            reason = printable(" ".join(str(error).split())[:300])
            address = f"hf://{self.repo}/{self.name}"
            raise BevelError(f"cannot download {quoted(address)}: {reason}") from None
