"""The protocol as state machines: bytes in, events out. No I/O, clock or lock."""
