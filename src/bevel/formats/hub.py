"""Files on the Hugging Face Hub, named as its own library names them.

That is hf://[type/]org/repo[@revision]/file. Its parser is not in the older releases that
transformers 4 needs, and those ask the network what an address means.
"""

import os
import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from bevel.errors import BevelError, printable, quoted

_ADDRESS = re.compile(
    r"(?:(?P<type>model|dataset|space|kernel|bucket)s/)?+(?P<repo>[^/@]+/[^/@]+)"
    # A slash in any other revision is written as %2F.
    r"(?:@(?P<revision>(?>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)))?(?:/(?P<name>[^/].*?))?/*"
)
_URL = re.compile(
    r"https?:/+(?:www\.)?(?:huggingface|hf)\.co/(?P<repo>(?:(?:dataset|space)s/)?[^/?#]+/[^/?#]+)"
    r"(?:/(?:blob|resolve|raw|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)(?P<name>/[^?#]*)?)?/?(\?.*)?"
)


def hub_address(source: str) -> str | None:
    """An hf:// address, from one or from the URL of a page or a download. Else None."""
    if url := _URL.fullmatch(source):
        revision = f"@{url['revision']}" if url["revision"] else ""
        return f"hf://{url['repo']}{revision}{unquote(url['name'] or '')}"
    return source if source.startswith("hf:/") else None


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
    """Or a folder. The `name` of a whole repository is ""."""

    repo: str
    revision: str | None
    name: str
    type: str = "model"

    @classmethod
    def parse(cls, source: object) -> "HubFile | None":
        """None for anything but a Hub address. One slash will do, as `Path` leaves only one."""
        address = re.fullmatch(r"hf:/+(.*)", hub_address(str(source)) or "", re.DOTALL)
        if address is None:
            return None
        parts = _ADDRESS.fullmatch(address[1])
        if parts is None:
            raise BevelError(f"{quoted(source)} is not of the form hf://org/repo/file")
        if parts["type"] == "bucket":
            raise BevelError(f"{quoted(source)} is in a bucket; copy it here with `hf buckets cp`")
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(parts["repo"], revision, parts["name"] or "", parts["type"] or "model")

    def beside(self, name: str) -> "HubFile":
        return self._replace(name=posixpath.join(posixpath.dirname(self.name), name))

    def inside(self, name: str) -> "HubFile":
        return self._replace(name=posixpath.join(self.name, name))

    def listing(self) -> list[str]:
        """The files in this folder, at any depth."""
        from huggingface_hub import list_repo_files

        try:
            names = list_repo_files(self.repo, revision=self.revision, repo_type=self.type)
        except Exception as error:
            what = f"the {self.type} {quoted(self.repo)}"
            raise BevelError(f"cannot list the files of {what}: {_reason(error)}") from None
        prefix = posixpath.join(self.name, "")
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def download(self) -> Path:
        """The file in the Hub's own cache. A progress bar shows while it is fetched."""
        path = self.download_if_there(required=True)
        assert path is not None
        return path

    def download_if_there(self, *, required: bool = False) -> Path | None:
        """None if the repository lacks the file, or, with no network, the cache does."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        kind: dict[str, Any] = {} if self.type == "model" else {"repo_type": self.type}
        try:
            return Path(hf_hub_download(self.repo, self.name, revision=self.revision, **kind))
        # The client lets through errors of its HTTP and transfer libraries, which share no base.
        except Exception as error:
            if isinstance(error, EntryNotFoundError) and not required:
                return None
            what = f"{quoted(self.name)} of the {self.type} {quoted(self.repo)}"
            raise BevelError(f"cannot download {what}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    return printable(" ".join(str(error).split())[:300])
