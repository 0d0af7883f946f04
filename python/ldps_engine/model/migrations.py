"""Migrations of a stored manifest, in a model or a result, to the current format."""

from contextlib import suppress
from typing import Any


def migrate_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the decoded JSON `stored` in the current format. Other formats are unchanged."""
    if stored.get("format") != 1:
        return stored
    provenance = stored.get("provenance")
    fields = _extract_typed_fields(provenance) if isinstance(provenance, dict) else {}
    return stored | fields | {"format": 2}


def _extract_typed_fields(provenance: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of format 2 whose values format 1 held in the free-form `provenance`."""
    fields: dict[str, Any] = {}
    if isinstance(text := provenance.get("verdict"), str):
        fields["verdict"] = {"failed": text.startswith("not fit"), "text": text}
        fields["provenance"] = {key: value for key, value in provenance.items() if key != "verdict"}
    if "simulator_k_units" in provenance:
        fields["simulator_k_units"] = str(provenance["simulator_k_units"])
    with suppress(LookupError, TypeError):
        families = provenance["config"]["prior"]["families"]
        fields["family_names"] = [str(family["kind"]) for family in families]
    with suppress(LookupError, TypeError, ValueError):
        fields["surrogate_architecture"] = dict(provenance["config"]["surrogate"]["network"])
    return fields
