"""Finds a table's key and mode, and what it refers to. A name proposes each, and the rows must bear it out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from cdc_engine.config.files import FileOptions
from cdc_engine.files.doubts import FEW_ROWS
from cdc_engine.init import meanings
from cdc_engine.init.draft import Link, Table
from cdc_engine.init.folder.profile import FLAGS, Profile
from cdc_engine.init.namesakes import is_id, namesakes, owner
from cdc_engine.init.words import snake
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import Session

_MOST = 0.5


def flag_of(session: Session, profile: Profile) -> str | None:
    """The column that says whether a row is an insert, an update or a delete."""
    flags = ", ".join(map(literal, FileOptions().deleting_flags))
    for name in (name for name in profile.kept if snake(name) in FLAGS and name in profile.common):
        is_flag = f"coalesce(lower(trim({profile.stored(name)})) IN ({flags}), FALSE)"
        if session.value(f"SELECT bool_and({is_flag}) FROM {profile.rows}"):
            return name
    return None


def key_of(
    session: Session, table: Table, profile: Profile, others: Collection[str], flag: str | None
) -> tuple[str, ...]:
    """`others` are the entities of the other tables."""
    usable = [name for name in profile.kept if name in profile.common and name != flag]
    usable = [name for name in usable if name in table.required]
    entity = meanings.entity(table.name)
    is_line, is_event = meanings.LINE.search(entity), meanings.EVENT.search(entity)
    ids = list(filter(is_id, usable))
    own = [name for name in ids if snake(name) == "id" or owner(name) in (entity, entity.rpartition("_")[2])]
    # That each product has one sale so far does not make the product a sale's key.
    if not (own or is_event or is_line):
        own = [name for name in ids if not owner(name) or (name == usable[0] and owner(name) not in others)]
    # In a delta, a key may well come twice.
    if flag and own:
        return (own[0],)
    candidates: list[Sequence[str]] = [[name] for name in own]
    parts = [name for name in usable if name in ids or snake(name) == "line" or table.types[name] == "DATE"]
    # Nor does a pair that is unique so far tell two sales apart, unless one of the two numbers their lines.
    if not is_event or any(snake(name).startswith("line") for name in parts[:2]):
        candidates += [*combinations(parts[:2], 2), *combinations(parts[:3], 3)]
    for names in candidates:
        listed = ", ".join(f"trim({profile.stored(name)})" for name in names)
        if not session.rows(f"SELECT 1 FROM {profile.rows} GROUP BY file, {listed} HAVING count(*) > 1 LIMIT 1"):
            return tuple(names)
    return ()


def set_mode(session: Session, table: Table, profile: Profile) -> None:
    """By how much of each file the next one repeats."""
    key = ", ".join(map(profile.stored, table.key)) or "digest"
    repeated, earlier, changed = session.rows(f"""
        SELECT count(*) FILTER (next_file = file + 1), count(*) FILTER (file < {len(profile.headers) - 1}),
            count(*) FILTER (next_digest <> digest)
        FROM (
            SELECT file, digest, lead(file) OVER later AS next_file, lead(digest) OVER later AS next_digest
            FROM (SELECT DISTINCT * FROM {profile.rows}) WINDOW later AS (PARTITION BY {key} ORDER BY file)
        )
    """)[0]
    if not profile.headers[1:]:
        table.options["mode"] = "full"
    elif changed >= max(repeated, _MOST * earlier, FEW_ROWS) and meanings.EVENT.search(meanings.entity(table.name)):
        table.comments.append(f"The files add up: {', '.join(table.key)} seems to start anew in each.")
        table.key, table.options["mode"] = (), "append"
    elif repeated >= _MOST * earlier:
        table.options["mode"] = "full"
        table.comments.append("Each file repeats most of the one before, so it is taken for the whole table.")
    elif changed:
        table.options |= {"mode": "full", "deletes": "ignore"}
        table.comments.append("The files bring new and changed rows without a flag, so no row is ever deleted.")
    else:
        table.options["mode"] = "append"
        table.comments.append("Each file has mostly new rows, and changes none, so the files add up.")


def links_of(session: Session, table: Table, profiles: Mapping[Table, Profile]) -> Iterator[Link]:
    """The engine rejects a key that repeats, so a join on one cannot multiply rows, now or later."""
    own = profiles[table]
    for link in (link for link in namesakes(table, profiles) if set(link.columns) <= set(own.kept)):
        theirs = profiles[link.parent]
        wanted, known = (
            ", ".join(f"trim({profile.stored(name)}) AS k{n}" for n, name in enumerate(names))
            for profile, names in ((own, link.columns), (theirs, link.parent_columns))
        )
        values = f"FROM (SELECT DISTINCT {wanted} FROM {own.rows}) WHERE COLUMNS(*) IS NOT NULL"
        found = f"{values} INTERSECT SELECT {known} FROM {theirs.rows}"
        matching, all_ = (session.value(f"SELECT count(*) FROM ({query})") for query in (found, values))
        if matching and matching >= _MOST * all_:
            yield link
