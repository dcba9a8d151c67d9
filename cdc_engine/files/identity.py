"""What a file is to its table: new, a repeat or a restatement. It is known by its date and its content."""

from collections.abc import Collection
from dataclasses import replace

from cdc_engine.config.project import Table
from cdc_engine.files.records import FileRecord, Register


def placed(register: Register, options: Table, record: FileRecord, *, accept: bool) -> FileRecord:
    """The file's record. If it is to be loaded, its state stays `held` until it is.

    Holds are left out of account, so that a held file is the same thing to its table at every try.
    """
    settled = [other for other in register if other.state != "held"]
    earlier = next((other for other in reversed(settled) if other.name == record.name), None)
    twins = [other for other in settled if (other.dated, other.digest) == (record.dated, record.digest)]
    standing = next((twin for twin in reversed(twins) if twin.state == "loaded"), None)
    is_same, is_full = earlier in twins, options.mode == "full"
    if earlier and is_same and earlier.state == "loaded" and not earlier.archived_as:
        standing = earlier  # The same content may have been loaded under several names.
    new = replace(record, valid_from=record.dated, accepts_doubts=accept)
    # Only appending rows that have a key comes to the same however often it is done.
    may_matter = not (options.mode == "append" and options.key)
    is_overtaken = standing and may_matter and not options.dated and standing != register.loaded[-1]
    # Old content is new again under a name that had other content in between, since a table can change back.
    is_overwritten = earlier and not is_same and (options.dated or options.mode != "append")
    if is_overwritten and (is_overtaken or not standing):
        return new
    can_be_restated = not options.valid_time or (is_full and not is_overtaken)
    if standing and standing.settings != record.settings and can_be_restated:
        return _again(new, standing, options)
    if accept and standing and standing == earlier:
        return _again(new, replace(standing, accepts_deletes=True), options)
    if accept and (is_overtaken or not standing):
        return new
    if earlier and is_same and not earlier.archived_as:
        return replace(earlier, stamp=record.stamp, settings=record.settings)
    if not (original := standing or next((twin for twin in twins if twin.state == "restated"), None)):
        return new
    repeat = replace(record, state="skipped", batch_id=original.batch_id)
    if standing and not is_overtaken:
        return repeat
    remedy = f"If it is true again, run `cdc accept {record.name}`."
    return replace(repeat, problem=f"it repeats {original.name}, which a later file has superseded", remedy=remedy)


def corrected(register: Register, options: Table, record: FileRecord, read: int) -> FileRecord:
    """An undated file whose rejects were mended in place keeps its time, or it would undo the files that followed."""
    if record.valid_from is not None or options.valid_time:
        return record
    earlier = next((other for other in reversed(register.loaded) if other.name == record.name), None)
    if earlier and earlier.rejected and earlier.read == read and earlier != register.loaded[-1]:
        return replace(record, valid_from=earlier.valid_from)
    return record


def redated(register: Register, options: Table, record: FileRecord) -> list[FileRecord]:
    """The same file under another date, from before an edit of `dated`. It was never true at that one."""
    same = (other for other in register.loaded if (other.name, other.digest) == (record.name, record.digest))
    return [other for other in same if other.dated != record.dated and not options.valid_time]


def superseded(
    register: Register, options: Table, record: FileRecord, withdrawn: Collection[FileRecord]
) -> list[FileRecord]:
    """The other records that change once a file is loaded."""
    changed, previous = [], register.as_of(record.valid_from)
    # A file that is merely read again is no answer to those that came after it.
    is_news = not previous or previous.digest != record.digest
    is_newest = not options.dated and options.mode == "full" and is_news and previous == register.as_of(None)
    # With `valid_time`, a second reading is stored under a new date.
    replaced = [previous] if options.valid_time and not is_news else withdrawn
    for other in (other for other in register.loaded if other.number != record.number):
        if other.valid_from == record.valid_from or other in replaced:
            changed.append(replace(other, state="restated", problem=None))
        elif other.problem and is_newest:
            changed.append(replace(other, problem=None))
    for held in (held for held in register.held if is_news and held.number < record.number):
        if held.name != record.name and (is_newest or (held.dated is not None and held.dated == record.dated)):
            changed.append(replace(held, state="skipped", batch_id=record.batch_id, problem=None))
    return changed


def _again(record: FileRecord, standing: FileRecord, options: Table) -> FileRecord:
    return replace(
        record,
        valid_from=None if options.valid_time else standing.valid_from,
        accepts_doubts=record.accepts_doubts or standing.accepts_doubts,
        accepts_deletes=standing.accepts_deletes,
    )
