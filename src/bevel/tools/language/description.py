"""What a folder's settings say of its model. Each exporter keeps these facts in its own place."""

from typing import Any, NamedTuple

from bevel.tools.language.folder import Folder

_LENGTHS = ("context_length", "max_position_embeddings", "n_positions")


class Description(NamedTuple):
    model: str
    context_length: int | None
    stop_ids: set[int]
    special_tokens: dict[str, str]
    template: str | None


def describe(folder: Folder) -> Description:
    genai = _of_kind(folder.settings("genai_config.json").get("model"), dict) or {}
    named = _of_kind((_of_kind(genai.get("decoder"), dict) or {}).get("filename"), str)
    configs = [genai, *map(folder.settings, ("generation_config.json", "config.json"))]
    lengths = (_of_kind(config.get(key), int) for config in configs for key in _LENGTHS)
    ends = (config.get("eos_token_id") for config in configs)
    tokenizer = folder.settings("special_tokens_map.json") | folder.settings(
        "tokenizer_config.json"
    )
    tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in tokenizer.items()
        if name.endswith("_token")
    }
    return Description(
        folder.model(named),
        next(filter(None, lengths), None),
        {id for end in ends for id in _of_kind(end, list) or [end] if isinstance(id, int)},
        {name: token for name, token in tokens.items() if isinstance(token, str)},
        folder.text("chat_template.jinja") or _default_template(tokenizer.get("chat_template")),
    )


def _of_kind(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else None


def _default_template(given: Any) -> str | None:
    """A model may have several, each with a name."""
    for each in _of_kind(given, list) or ():
        if isinstance(each, dict) and each.get("name") == "default":
            given = each.get("template")
    return given if isinstance(given, str) else None
