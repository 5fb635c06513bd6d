"""The installed plugin's healer: a HealService on stdin and stdout, until stdin ends."""

import os
import sys
from typing import Any

import msgspec

from ..sansio import Connection, HealService, Notification, Request
from ..sansio.rules import review_rules
from ._settings import Settings


class PluginHealer:
    """Answers the plugin's host module. Bytes in, bytes out.

    With each request that depends on the rules, the host sends the runtime's patch files as `row`.
    The answer then holds the rules in force as `rules`.
    """

    def __init__(self) -> None:
        self._connection = Connection()
        self._settings = Settings()
        self._service = HealService(lambda: self._settings.config.rules)
        self._reviewed = False

    def receive(self, data: bytes) -> bytes:
        for message in self._connection.receive_data(data):
            if isinstance(message, Request):
                self._connection.respond(message.id, self._answer(message.method, message.params))
            elif isinstance(message, Notification):
                self._service.handle(message.method, message.params)
        for report in self._service.take_reports():
            fields = msgspec.to_builtins(report)
            del fields["session_id"]
            self._connection.notify("plugin/report", fields)
        return self._connection.data_to_send()

    def _answer(self, method: str, params: dict[str, Any]) -> Any:
        settings = self._settings
        if method == "plugin/check":  # Only the page that 0.1.0 installed asks this, to save.
            return {"error": settings.why_not_save(params["rules"])}
        if "row" not in params:
            return self._service.handle(method, params)
        if settings.follow(params["row"], params.get("lastGood")):
            self._log_faults()
        if method == "plugin/status":
            drafts, catalog = params.get("drafts"), params.get("catalog", {})
            answer = settings.status(drafts, catalog, params.get("reports", []))
        elif method == "plugin/save":
            answer = settings.plan_save(params["drafts"], params["base"], params.get("suggestion"))
        else:
            self._log_notes(params.get("providers", []))
            answer = self._service.handle(method, params) or {}
        return {**answer, "rules": settings.encoded_rules()}

    def _log_faults(self) -> None:
        self._reviewed = False
        if problem := self._settings.problem:
            kept = "the last good rules stay" if self._settings.config.rules else "no rule applies"
            self._log(f"bad heal rules in {problem.source.name}: {problem}; {kept}")
        for fault in self._settings.config.ignored:
            self._log(f"{fault.source.name}: {fault}")

    def _log_notes(self, providers: list[str]) -> None:
        """Waits for a model request, because at boot not every provider is there yet."""
        if not self._reviewed:
            self._reviewed = True
            rules = dict(enumerate(self._settings.config.rules, 1))
            for note in review_rules(rules, dict.fromkeys(providers, ())):
                self._log(str(note))

    def _log(self, message: str) -> None:
        self._connection.notify("plugin/log", {"message": message})


def main() -> None:
    healer = PluginHealer()
    while data := os.read(sys.stdin.fileno(), 1 << 16):
        sys.stdout.buffer.write(healer.receive(data))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
