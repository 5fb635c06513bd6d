"""The vocabulary of verdicts: stable codes, and what each means."""

from typing import Literal

Repair = Literal[
    "terminator", "stop-reason", "call-identity", "dropped-content", "frame-shape", "plain-json"
]

REPAIRS: dict[Repair, str] = {
    "terminator": "The stream's missing ending was added.",
    "stop-reason": "The stop reason was put in the dialect's own word.",
    "call-identity": "Each tool call was given an identity of its own.",
    "dropped-content": "Content was moved to where a client reads it.",
    "frame-shape": "A frame was put in the shape that clients can read.",
    "plain-json": "An answer in plain JSON was turned into a stream.",
}

REASONS: dict[str, str] = {
    "no-rule": "No enabled heal rule matches this provider and model.",
    "no-stop-reason": "The model gave no stop reason, and the rule's trust asks for one.",
    "open-text": "The text was still open, which looks the same as an answer cut short.",
    "not-a-stream": "The body is not an event stream of a known dialect.",
    "gateway-error": "The gateway sent an error in the stream.",
    "cut-arguments": "A tool call's arguments are missing or incomplete.",
    "nameless-call": "A tool call has no name.",
    "mixed-calls": "The stream does not show which arguments belong to which tool call.",
    "unknown-part": "The content has a part that is neither text nor reasoning.",
    "no-answer": "The reply has no answer text and no tool call.",
    "partial-frame": "A partial or unreadable frame came after the last content.",
    "reset": "The connection broke before the model gave a stop reason.",
    "stall": "The stream went silent before the model gave a stop reason.",
    "unfinished": "The stream shows that the model had not finished its answer.",
    "disordered": "The stream's frames came in an order that has no certain meaning.",
    "too-large": "A frame, or the part of the stream to repair, is larger than 64 MiB.",
    "healer-silent": "The healer did not answer in time.",
    "too-long-to-diagnose": (
        "No enabled heal rule matches, and the stream was too long to keep for a diagnosis."
    ),
    "rejected": "The runtime rejected the repaired stream.",
    "nothing-to-repair": "The stream has no ending to repair.",
}
"""Why a stream was not healed."""

Stop = Literal["stop", "calls", "limit"]

_SYNONYMS: dict[Stop, str] = {
    "stop": "stop end end_turn endturn stop_sequence eos eos_token endoftext end_of_turn "
    "complete completed finished done",
    "calls": "tool_calls tool_call tool_use function_call",
    "limit": "length max_tokens max_output_tokens model_length token_limit",
}
STOPS: dict[str, Stop] = {word: stop for stop, words in _SYNONYMS.items() for word in words.split()}
"""What each stop reason means, in lower case. Any other leaves the answer unfinished."""
