"""Finds a tool call or reasoning that a server failed to parse, and sent on as text."""

import re
from collections.abc import Container

_NAME = r"([\w.-]{1,128})"
_TYPE = r'(?:"type": ?"function",\s{0,40})?'
_JSON_NAME = rf"""\s{{0,40}}\[?\s{{0,40}}\{{\s{{0,40}}{_TYPE}["']name["']: ?["']{_NAME}"""
_BAR = "[|\N{FULLWIDTH VERTICAL LINE}]"
_GAP = "\N{LOWER ONE EIGHTH BLOCK}"
# Each family of models has its own. Every form ends in one group, the tool's name.
_FORMS = (
    rf'<(?:{_BAR}{{1,2}}DSML{_BAR}{{1,2}} ?|\w{{1,20}}:)?invoke name="{_NAME}',  # DeepSeek, Claude
    rf"<{_BAR}tool{_GAP}call{_GAP}begin{_BAR}>(?:function<{_BAR}tool{_GAP}sep{_BAR}>)?{_NAME}",
    # Hermes, Qwen and Llama
    rf"<(?:tools|tool_calls?|function_call|\|python_tag\||\|tool_call\|)>{_JSON_NAME}",
    rf'<tool_call>\s{{0,40}}\{{"arguments":[^<]*"name": ?"{_NAME}',
    rf"<function={_NAME}",  # Qwen Coder
    rf"<tool_call>\s{{0,40}}{_NAME}\s{{0,40}}(?:<arg_key>|</tool_call>)",  # GLM
    rf"<\|tool_call_begin\|>\s{{0,40}}(?:functions\.)?{_NAME}",  # Kimi
    rf"<\|channel\|>\w{{1,20}} to=functions\.{_NAME}",  # gpt-oss
    rf"<(?:\|tool_call|start_function_call)>call:{_NAME}",  # Gemma
    rf"\[TOOL_(?:CALLS|REQUEST)\]{_JSON_NAME}",  # Mistral, LM Studio
    rf"\[TOOL_CALLS\]{_NAME}",
)
# Most replies need none of these, so `re` compiles them when they are first used.
_CALL = "|".join(_FORMS)
_BARE_CALL = rf'{_JSON_NAME}",\s*"(?:arguments|parameters)":'
_FENCED = r"^[ \t>*+\d.)-]{0,40}(`{3,}+|~{3,}+).*?(?:^[ \t>]{0,40}\1|\Z)"
_CODE = rf"(?ms){_FENCED}|``[^\n]{{1,200}}?``|`[^`\n]*`"


def leaked_call(text: str, tools: Container[str]) -> str | None:
    """The offered tool that `text` tries to call, outside code fences and code spans."""
    if '"name"' in text and (bare := re.match(_BARE_CALL, text)) and bare[1] in tools:
        return bare[1]
    if ("<" not in text and "[TOOL_" not in text) or not re.search(_CALL, text):
        return None
    names = (call[call.lastindex or 0] for call in re.finditer(_CALL, re.sub(_CODE, " ", text)))
    return next((name for name in names if name in tools), None)


def is_only_thought(text: str) -> bool:
    """Whether `text` is blank, once reasoning in `<think>` tags is left out."""
    text = text.strip()
    return not text or (text.startswith("<think>") and not text.partition("</think>")[2])
