"""Which engine of a pool serves a session."""

from collections.abc import Sequence

from ._engine import Engine


class Placement:
    """Spreads sessions over engines. A session stays with the engine that has it open."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = list(engines)

    def engine_for(self, session_id: str) -> Engine:
        """Use it at once, as the answer changes with the load."""
        for engine in self._engines:
            if engine.holds(session_id):
                return engine
        # Ties rotate, or sessions that are opened one by one would all land on the first.
        self._engines.append(self._engines.pop(0))
        return min(self._engines, key=lambda engine: engine.load)
