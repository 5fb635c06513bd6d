"""Reads YAML as the runtime does, and finds the line that holds a value."""

import re
from functools import cache
from typing import Any

_TAG = "tag:yaml.org,2002:"
# PyYAML follows YAML 1.1, where `no`, `12:30` and `2027-01-02` are not text. In the runtime's
# YAML 1.2 they are.
_NOT_TEXT = {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "float": r"[-+]?[0-9]+(\.[0-9]*)?",
    "merge": "<<",
}
_BLANKS = re.compile(r"[ \t]+")
_SLIPS = {
    "\t": "write spaces in place of tabs",
    "\N{NO-BREAK SPACE}": "write a plain space in place of the no-break space here or just above",
    "\N{FULLWIDTH COLON}": "write ': ' in place of the full-width colon here or just above",
    "```": "remove the Markdown fence",
}


class JavaScript:
    """Stands for a `!!js` value, which only the runtime can evaluate."""

    def __repr__(self) -> str:
        return "a !!js expression"


def load_yaml(source: bytes | str) -> object:
    """Decode one document. Raises `ValueError`, which names the line but never quotes it."""
    import yaml

    try:
        return yaml.load(source, _loader())
    except yaml.MarkedYAMLError as error:
        # Not str(error): it quotes the line, and a runtime config may hold secrets.
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{where}{error.problem}{_hint(error)}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"not YAML text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise ValueError("the YAML is nested too deeply") from None


def _hint(error: Any) -> str:
    if error.context == "while scanning an alias":
        return "; write * in quotes"
    # The parser often notices a typing slip only on the next line.
    mark = error.problem_mark
    nearby = "\n".join((mark.buffer or "").split("\n")[: mark.line + 1][-2:]) if mark else ""
    return next((f"; {cure}" for slip, cure in _SLIPS.items() if slip in nearby), "")


class Lines:
    """The lines of a document's values."""

    def __init__(self, source: bytes | str) -> None:
        import yaml

        try:
            self._root: Any = yaml.compose(source, _loader())
        except yaml.YAMLError, ValueError, RecursionError:  # The runtime's parser accepts more.
            self._root = None

    def find(self, path: tuple[object, ...]) -> int | None:
        """The line of the last key or item on `path` that is there."""
        node, line = self._root, None
        for step in path:
            kind = getattr(node, "id", None)
            if kind == "sequence" and isinstance(step, int) and step < len(node.value):
                start = node = node.value[step]
            elif kind == "mapping" and (found := [p for p in node.value if p[0].value == step]):
                start, node = found[0]
            else:
                break
            line = start.start_mark.line + 1
        return line


@cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def scan_to_next_token(self) -> None:
            super().scan_to_next_token()
            # A tab is white space wherever it does not indent a block, as in JSON.
            while blanks := _BLANKS.match(self.buffer, self.pointer):
                is_line_empty = self.peek(len(blanks[0])) in "#\r\n\0"
                if self.allow_simple_key and not (self.flow_level or is_line_empty):
                    return
                self.forward(len(blanks[0]))
                super().scan_to_next_token()

        def get_single_node(self) -> yaml.Node | None:
            """A stray `---` starts an empty document, which does not count."""
            documents: list[Any] = []
            while self.check_node():
                documents += [node for node in [self.get_node()] if node and node.value != ""]
            if len(documents) > 1:
                line = documents[1].start_mark.line + 1
                raise ValueError(f"line {line}: a second document starts; remove its '---'")
            return documents[0] if documents else None

        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node = super().compose_mapping_node(anchor)
            # A forgotten dash repeats a key, and PyYAML would silently drop the earlier rule.
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise ValueError(f"line {line}: the key {key.value!r} is repeated")
                seen.add(key.value)
            return node

    Loader.yaml_implicit_resolvers = {
        None: [(_TAG + tag, re.compile(rf"(?:{form})\Z")) for tag, form in _NOT_TEXT.items()]
    }
    Loader.add_constructor(_TAG + "js", lambda loader, node: JavaScript())
    return Loader
