"""The part of a stream that is held back, as it will be if the stream is healed."""

from collections.abc import Iterator
from typing import Any, get_args

from ._blocks import REMOVE, Edit, Place
from ._reader import Reader
from ._sse import Frame, dump_json, load_json, write_frame


class Draft:
    def __init__(self) -> None:
        self._frames: dict[Place, list[bytes]] = {place: [] for place in get_args(Place)}

    def add(self, frame: Frame, edit: Edit | None) -> None:
        if not frame.data:
            return
        if edit is None:
            self._frames["content"].append(write_frame(frame.event, frame.data))
            return
        if edit.block is not None and edit.block.moved is not None:
            edit.block.moved += [*edit.before, *_changed(frame.data, edit)]
            return
        self._frames["content"] += map(_write, edit.before)
        frames = self._frames[edit.place]
        if edit.place in ("terminator", "trailer"):
            frames.clear()
        if edit.changes:
            frames += map(_write, _changed(frame.data, edit))
        else:
            frames.append(write_frame(frame.event, frame.data))

    def finish(self, reader: Reader, salt: str) -> bytes:
        """Put the moved blocks back, close what is open, and add what the ending lacks."""
        frames = self._frames
        frames["closing"] += (
            reader.closing(block, block.index, block.id)
            for block in reader.open
            if block.moved is None
        )
        frames["closing"] += _resend(reader, salt)
        for place, frame in reader.missing_ending().items():
            frames[place].append(frame)
        return b"".join(frame for place in frames.values() for frame in place)


def _resend(reader: Reader, salt: str) -> Iterator[bytes]:
    from hashlib import blake2s

    kept = [call for call in reader.calls if call.moved is None]
    ids = {call.id for call in kept}
    sent = {(call.id, call.name, call.written) for call in kept}
    index = reader.next_index
    for block in reader.moved:
        call_id = block.id or ""
        if block.kind == "tool":
            call = (block.id, block.name, block.written)
            if block.id and call in sent:
                continue  # The gateway sent one call twice.
            if not block.id or block.id in ids:
                call_id = "call_" + blake2s(dump_json([salt, index, *call])).hexdigest()[:24]
            sent.add(call)
            ids.add(call_id)
        yield from reader.resend(block, index, call_id)
        index += 1


def _changed(data: bytes, edit: Edit) -> list[dict[str, Any]]:
    if () in edit.changes:
        return []
    event = load_json(data)
    for (*parents, key), value in edit.changes.items():
        holder = event
        for step in parents:
            holder = holder[step]
        if value is REMOVE:
            del holder[key]
        else:
            holder[key] = value
    return [event]


def _write(event: dict[str, Any]) -> bytes:
    name = "" if "choices" in event else str(event.get("type"))
    return write_frame(name.encode(errors="replace"), dump_json(event))
