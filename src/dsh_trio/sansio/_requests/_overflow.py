"""How servers say that a request is too large for the model, and how large it may be."""

import re

_SMALLEST_WINDOW = 1024  # A lower number in a message is something else.
_N = r"(\d[\d,]{0,12})"

_WORDINGS = (
    # OpenAI, DeepSeek, vLLM, SGLang, OpenRouter, Mistral, xAI
    r"max(imum)? (allowed )?(context|prompt|input|model) (length|size|window|limit)",
    # llama.cpp, Ollama, LM Studio, Anthropic, LiteLLM, MiniMax
    r"(exceed|(long|larg|great)er than|too (long|large) for).{0,40}"
    r"context (length|size|window|limit)",
    r"context[ _]?(length|window|size|limit)[ _]?(has been )?(exceed|overflow)",
    r"context length of only|n_keep.{0,20}>= n_ctx",  # LM Studio
    r"\b(prompt|input)( \(\d+ tokens\))? (is )?too long",  # Anthropic, Bedrock, vLLM
    r"greater than max_model_len|exceeds the maximum allowed length \(\d+ tokens",  # vLLM, SGLang
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI, Together
    r"(input|prompt) tokens? (count )?.{0,20}exceeds? the",  # Gemini, Copilot, OpenAI
    r"reduce the length of the messages|exceeded model token limit",  # Groq, Cerebras, Kimi
    r"range of input length should be",  # DashScope
)
# A limit on tokens per minute is often worded alike, and passes by waiting.
_RATE = r"rate.?limit|per min|too many requests|throttl"
_OF_TOKENS = r"token|context|n_ctx|model.len|range of input|of the messages"
_WINDOWS = (
    rf"{_N} maximum",
    rf"exceed context limit: \d+ \+ \d+ > {_N}",
    rf"(?:context|prompt|model|allowed|input) (?:length|size|window)(?: is| of only| of|) \(?{_N}"
    r"(?! tokens\)? exceeds|\)? exceeds|[\d,])",
    rf"(?:n_ctx|max_model_len(?:=max_total_tokens)?|max input tokens)\W{{1,3}}{_N}",
    rf"`max_new_tokens` must be <= {_N}|must have less than {_N} tokens",
    rf"tokens allowed \({_N}|input length should be \[1, {_N}",
    rf"\blimit(?: is| of|:|) {_N}",
)


def is_overflow(text: str) -> bool:
    """Whether a server's error says that the request is too large for the model."""
    if re.search(_RATE, text, re.IGNORECASE):
        return False
    return any(re.search(wording, text, re.IGNORECASE) for wording in _WORDINGS)


def stated_window(text: str) -> int | None:
    """The window that an overflow error names, in tokens."""
    # A wrong window would hold back every later request, so the number must be of tokens.
    if not (is_overflow(text) and re.search(_OF_TOKENS, text, re.IGNORECASE)):
        return None
    for pattern in _WINDOWS:
        if match := re.search(pattern, text, re.IGNORECASE):
            tokens = int(match[match.lastindex or 0].replace(",", ""))
            return tokens if tokens >= _SMALLEST_WINDOW else None
    return None
