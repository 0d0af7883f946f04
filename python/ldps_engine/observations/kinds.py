"""The spellings of an observation's kind and output."""

import unicodedata

_TRANSFORMS = {"lnk": "ln", "log10k": "log10", "k": "linear"}  # kinds that imply a transform
_KINDS = {"": "head", "head": "head"} | dict.fromkeys(("logk", *_TRANSFORMS), "log_k")


def parse_kind(word: str) -> str | None:
    """Return "head" or "log_k", or None if `word` is not a kind."""
    return _KINDS.get(_extract_letters(word))


def parse_transform(word: str) -> str:
    """Return the transform that the kind `word` states, as "ln K" does, or ""."""
    return _TRANSFORMS.get(_extract_letters(word), "")


def fold_name(name: str) -> str:
    """Return `name` in a form that ignores letter case and how accents are stored."""
    return unicodedata.normalize("NFKD", name).casefold()


def _extract_letters(word: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", word).casefold())) or word
