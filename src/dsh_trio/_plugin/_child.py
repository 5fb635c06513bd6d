"""The installed plugin's healer: a HealService on stdin and stdout, until stdin ends."""

import os
import sys
from typing import Any

from .._heal_file import load_rules
from ..sansio import Connection, HealService, Notification, Request
from ..sansio._heal import parse_rules


class PluginHealer:
    """Answers the plugin's host module. Bytes in, bytes out.

    The host sends its row of the runtime's config, as `row`, with each request that depends on
    the rules. The runtime has parsed and merged the patch files by then, so a name such as `no`
    or `12:30` means here what it means on the page.
    """

    def __init__(self) -> None:
        self._connection = Connection()
        self._service = HealService()
        self._row: dict[str, str] | None = None
        self._rules_error: str | None = None

    def receive(self, data: bytes) -> bytes:
        for message in self._connection.receive_data(data):
            if isinstance(message, Request):
                self._connection.respond(message.id, self._answer(message.method, message.params))
            elif isinstance(message, Notification):
                self._service.handle(message.method, message.params)
        for report in self._service.take_reports():
            shown = ("provider", "model", "healed", "evidence", "reason")
            self._connection.notify("plugin/report", {key: getattr(report, key) for key in shown})
        return self._connection.data_to_send()

    def _answer(self, method: str, params: dict[str, Any]) -> Any:
        if "row" in params:
            self._follow(params["row"])
        if method == "plugin/status":
            return {"rulesError": self._rules_error}
        if method == "plugin/check":
            return {"error": _problem_with(params.get("rules"))}
        return self._service.handle(method, params)

    def _follow(self, row: dict[str, str]) -> None:
        """Take the row's rules. If it is bad, say so once and keep the last good ones."""
        if row == self._row:
            return
        self._row = row
        self._rules_error = row.get("error")
        if self._rules_error is None:
            try:
                self._service.rules = load_rules(row["json"].encode())
            except ValueError as error:
                self._rules_error = str(error)
        if self._rules_error:
            message = f"the last good rules stay, as the new ones are bad: {self._rules_error}"
            self._connection.notify("plugin/log", {"message": message})


def _problem_with(rules: object) -> str | None:
    try:
        parse_rules(rules)
    except ValueError as error:
        return str(error)
    return None


def main() -> None:
    healer = PluginHealer()
    while data := os.read(sys.stdin.fileno(), 1 << 16):
        sys.stdout.buffer.write(healer.receive(data))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
