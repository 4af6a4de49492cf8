"""Finding the entry that somebody means: by its own id, or by its aggregate's."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated

from typer import Argument

from layby.api_session import Json
from layby.cli import wording
from layby.cli.failure import Exit, Failure
from layby.cli.session import Session

Name = Annotated[str, Argument(metavar="ENTRY", help="An aggregate's id, or an entry's.")]

MOST_CANDIDATES = 10
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def parked(layby: Session, name: str, query: Json) -> Json:
    if entry := _find_parked(layby, name, query):
        return entry
    if other := _parked_whatever_its_state(layby, name, query):
        raise Failure(
            Exit.NOT_FOUND, f"{name} is parked, in state {other['state']}, but doesn't match the filters."
        )
    if ended := _find_resolved(layby, name, query):
        raise Failure(
            Exit.NOT_FOUND,
            f"{name} is no longer parked: it was {wording.ending(ended)}. See `layby history`.",
        )
    raise _unknown(name)


def parked_or_resolved(layby: Session, name: str, query: Json) -> Json:
    if entry := _find_parked(layby, name, query) or _find_resolved(layby, name, query):
        return entry
    raise _unknown(name)


def _find_parked(layby: Session, name: str, query: Json) -> Json | None:
    entry: Json | None = layby.find(f"/entries/{name}") if _UUID.fullmatch(name) else None
    if entry is not None:
        if not query:
            return entry
        own = {"subscription": entry["subscription"], **entry["ref"], "aggregate_id": entry["ref"]["id"]}
        del own["id"]
        return (
            entry if entry["id"] in [each["id"] for each in layby.every("/entries", **own | query)] else None
        )
    found, more = layby.first(MOST_CANDIDATES, "/entries", **query | {"aggregate_id": name})
    if len(found) > 1:
        lines = [f"{each['id']}  {each['subscription']}  {wording.ref(each['ref'])}" for each in found]
        advice = f"{name} names several entries. Give one's id, or a filter such as --subscription:"
        raise Failure(Exit.USAGE, "\n".join([advice, *lines, *["…"] * more]))
    return layby.find(f"/entries/{found[0]['id']}") if found else None


def _find_resolved(layby: Session, name: str, query: Json) -> Json | None:
    """The latest, if there were several."""
    for key in ("entry_id", "aggregate_id") if _UUID.fullmatch(name) else ("aggregate_id",):
        for ended in layby.first(1, "/resolved", **_ref(query), **{key: name})[0]:
            return ended
    return None


def _parked_whatever_its_state(layby: Session, name: str, query: Json) -> Json | None:
    entry: Json | None = layby.find(f"/entries/{name}") if _UUID.fullmatch(name) else None
    return entry or next(iter(layby.first(1, "/entries", **_ref(query), aggregate_id=name)[0]), None)


def _ref(query: Json) -> Json:
    return {part: query.get(part) for part in ("subscription", "context", "aggregate", "tenant")}


def _unknown(name: str) -> Failure:
    return Failure(Exit.NOT_FOUND, f"Found no entry or aggregate with the id {name}.")


def history(layby: Session, entry: Json) -> Iterator[Json]:
    """Nothing is asked until it is read."""
    yield from layby.every(f"/entries/{entry['id']}/history")


def was_reparked(entry: Json, lines: Iterable[Json]) -> bool:
    """A repark moves the failed point to where nothing need have failed, which only the history tells."""
    if entry["error"] is None:  # the subscriber has spoken last
        return False
    spoke_at = datetime.fromisoformat(entry["error"]["at"])
    reparks = (line for line in lines if line["kind"] == "reparked")
    return any(datetime.fromisoformat(line["at"]) > spoke_at for line in reparks)
