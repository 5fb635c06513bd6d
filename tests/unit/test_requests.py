"""The decisions about a model request: its share of the window, and what its failure means."""

# ruff: noqa: E501

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_trio.sansio._requests import RequestPolicy

URL = "https://gateway.test/v1/messages"
OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
LARGE = 1_600_000


def ask(policy, method, window=LARGE, max_tokens=None, model="m", **params):
    route = {"provider": "p", "model": model, "window": window, "maxTokens": max_tokens}
    return policy.handle(f"trio/request/{method}", {"route": route, **params})


def refuse(policy, status, words, code="INVALID_REQUEST", **facts):
    body = json.dumps({"error": {"message": words}})
    return ask(policy, "failed", code=code, url=URL, status=status, body=body, **facts)


# fmt: off
OVERFLOWS = {
    "OpenAI": (128000, "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens."),
    "OpenAI responses": (None, "Your input exceeds the context window of this model."),
    "OpenAI input": (272000, "Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 509178 tokens."),
    "Anthropic": (200000, "prompt is too long: 213462 tokens > 200000 maximum"),
    "Anthropic output": (200000, "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000"),
    "llama.cpp": (8192, "request (9001 tokens) exceeds the available context size (8192 tokens), try increasing it"),
    "llama.cpp input": (4096, "input (5000 tokens) is larger than the max context size (4096 tokens). skipping"),
    "llama.cpp cache": (None, "Context size has been exceeded."),
    "vLLM": (32768, "The decoder prompt (length 40000) is longer than the maximum model length of 32768."),
    "vLLM output": (4096, "max_tokens=8192 cannot be greater than max_model_len=max_total_tokens=4096."),
    "vLLM scheduler": (2560, "Input prompt (15681 tokens) is too long and exceeds limit of 2560"),
    "SGLang": (204800, "The input (281421 tokens) is longer than the model's context length (204800 tokens)."),
    "SGLang input": (8186, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)."),
    "TGI": (4096, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 17 `inputs` tokens and 10000 `max_new_tokens`"),
    "Ollama": (None, "the input length exceeds the context length"),
    "LM Studio": (32768, "Trying to keep the first 111490 tokens when context the overflows. However, the model is loaded with context length of only 32768 tokens"),
    "LM Studio keep": (7424, "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)"),
    "LiteLLM": (8192, "litellm.ContextWindowExceededError: Model=m, Max Input Tokens=8192, Got=9000"),
    "Gemini": (1048575, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)"),
    "Mistral": (32768, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
    "xAI": (131072, "This model's maximum prompt length is 131072 but the request contains 537812 tokens"),
    "Bedrock": (None, "Input is too long for requested model."),
    "Cerebras": (8192, "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192"),
    "Kimi": (262144, "Your request exceeded model token limit: 262144 (requested: 291351)"),
    "DashScope": (30720, "Range of input length should be [1, 30720]"),
    "two sizes": (262144, "Input length (265330) exceeds model's maximum context length (262144)."),
    "commas": (25000, "Input too long: model limit 25,000 tokens, requested 30,000 tokens"),
    "no unit": (None, "A tool's description is over the maximum input length of 1024"),
    "not tokens": (None, "Input too long: limit 65536 bytes"),
}
# fmt: on


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize("server", OVERFLOWS)
def test_an_overflow_is_recognised_and_teaches_the_window(server, status):
    window, words = OVERFLOWS[server]
    policy = RequestPolicy()
    verdict = refuse(policy, status, words, prompt=LARGE)
    assert (verdict["code"], verdict["recovery"]) == (OVERFLOW, ["compact"])
    assert (
        ask(policy, "limits")["usable"] == ask(RequestPolicy(), "limits", window or LARGE)["usable"]
    )
    assert ask(policy, "limits", model="other") == ask(RequestPolicy(), "limits")


@pytest.mark.parametrize(
    ("status", "words", "code"),
    [
        (400, "Invalid 'user': string too long", "INVALID_REQUEST"),
        (400, "max_tokens is too large: 32768. At most 16384 completion tokens", "INVALID_REQUEST"),
        (400, "messages.401.content: field required", "INVALID_REQUEST"),
        (400, "Your credit balance is too low to access the API", "QUOTA"),
        (400, "Budget has been exceeded! Current cost: 11, Max budget: 10", "QUOTA"),
        (400, "API key not valid. Please pass a valid API key.", "AUTH"),
        (400, "Invalid model name passed in model=x", "NOT_FOUND"),
        (402, "Pay first", "QUOTA"),
        (404, "No route", "NOT_FOUND"),
        (413, "Request Entity Too Large", OVERFLOW),
        (429, "Input tokens exceed the limit of 30000 tokens per minute", "RATE_LIMIT"),
        (500, "context deadline exceeded", "SERVER"),
        (502, "upstream said 401", "SERVER"),
    ],
)
def test_the_code_follows_from_the_status_and_the_words(status, words, code):
    verdict = refuse(RequestPolicy(), status, words, code="PI_AI_ERROR")
    assert verdict["code"] == code
    assert verdict["message"].startswith(f"{URL} answered HTTP {status}: {words.rstrip('.')}")


@pytest.mark.parametrize(
    "body",
    [
        '{"error": "No luck"}',
        '{"object": "error", "message": "No luck"}',
        '{"detail": "No luck"}',
        '{"error": true, "message": "No luck"}',
        '\ufeff{"error": {"message": "No\\u001bluck"}}',
        "<html><title>No</title><style>p {}</style><body>luck&nbsp;</body></html>",
        "No\n  luck\n",
    ],
)
def test_the_servers_words_are_found_in_any_body(body):
    verdict = ask(RequestPolicy(), "failed", url=URL, status=503, body=body)
    assert verdict["message"] == f"{URL} answered HTTP 503: No luck"


def test_an_echo_of_the_prompt_is_not_taken_for_the_servers_words():
    prompt = "Why do I get: maximum context length is 2048 tokens?"
    body = json.dumps({"detail": [{"msg": "Field required", "loc": ["user"], "input": prompt}]})
    verdict = ask(RequestPolicy(), "failed", url=URL, status=422, body=body)
    assert verdict["code"] == "INVALID_REQUEST"
    assert verdict["message"].endswith("Field required at ['user']")


def test_the_models_own_words_are_never_an_overflow():
    message = "The model sent a refusal: 'That exceeds my context window of 2048 tokens.'"
    verdict = ask(RequestPolicy(), "failed", code="STOPPED_EARLY", message=message, status=200)
    assert (verdict["code"], verdict["message"]) == ("STOPPED_EARLY", message)


def test_a_long_body_is_not_cut_inside_a_key():
    for padding in range(970, 1000):
        message = refuse(RequestPolicy(), 500, "x " * (padding // 2) + "sk-secret-1234567890 end")
        assert "sk-secret-1234567890" in message["message"] or "sk-" not in message["message"]


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize(
    ("cause", "code", "words"),
    [
        ("ENOTFOUND", "UNKNOWN_HOST", "unknown"),
        ("EAI_AGAIN", "UNKNOWN_HOST", "unknown"),
        ("EHOSTUNREACH", "UNREACHABLE", "unreachable"),
        ("UND_ERR_CONNECT_TIMEOUT", "UNREACHABLE", "unreachable"),
        ("UNABLE_TO_GET_ISSUER_CERT_LOCALLY", "BAD_CERTIFICATE", "SSL_CERT_FILE"),
        ("UNABLE_TO_VERIFY_LEAF_SIGNATURE", "BAD_CERTIFICATE", "SSL_CERT_FILE"),
        ("CERT_HAS_EXPIRED", "BAD_CERTIFICATE", "out of date"),
        ("ERR_TLS_CERT_ALTNAME_INVALID", "BAD_CERTIFICATE", "another host"),
    ],
)
def test_a_failed_connection_is_retried_only_on_a_route_that_has_answered(
    cause, code, words, answered
):
    causes = [{"message": "fetch failed"}, {"code": cause}]
    verdict = ask(RequestPolicy(), "failed", url=URL, causes=causes, answered=answered)
    assert (verdict["code"], verdict["retryAs"]) == (code, "TRANSPORT" if answered else None)
    assert all(part in verdict["message"] for part in (URL, cause, words))


def test_an_overflow_caused_by_the_output_limit_costs_no_history():
    words = "This model's maximum context length is 16384 tokens."
    assert refuse(RequestPolicy(), 400, words, prompt=6000, output=32768)["recovery"] == ["resend"]
    assert refuse(RequestPolicy(), 400, words, prompt=6000, output=4096)["recovery"] == ["compact"]


WINDOWS = st.integers(1024, 2_000_000)
WANTED = st.none() | st.integers(1, 500_000)


@given(WINDOWS, WANTED)
def test_a_request_below_the_threshold_leaves_a_useful_reply(window, wanted):
    limits = ask(RequestPolicy(), "limits", window, wanted)
    assert limits["leastOutput"] >= min(256, wanted or 256)
    assert window // 2 < limits["compactAt"] <= limits["usable"] - limits["leastOutput"]


@given(
    st.sampled_from(["pressure", "unsent", "refused"]),
    st.integers(0, 8000),
    st.lists(st.integers(1, 9000), max_size=8),
    st.lists(st.integers(1, 9000), max_size=2),
)
def test_the_new_input_is_never_summarised(trigger, fixed, old, new):
    exchanges = [{"tokens": tokens} for tokens in old]
    if trigger != "pressure":
        exchanges += [{"tokens": tokens, "new": True} for tokens in new]
    chosen = ask(RequestPolicy(), "range", 8192, trigger=trigger, fixed=fixed, exchanges=exchanges)
    assert chosen is None or 0 <= chosen["start"] < chosen["stop"] <= len(old)
    if trigger != "pressure" and fixed + sum(new) > 8192:
        assert chosen is None


def test_a_quota_for_each_minute_is_a_rate_limit():
    words = "You exceeded your current quota."
    assert refuse(RequestPolicy(), 429, words, code="QUOTA")["code"] == "QUOTA"
    for more in (" Please retry in 1.2s.", " It is requests_per_minute_per_project."):
        assert refuse(RequestPolicy(), 429, words + more, code="QUOTA")["code"] == "RATE_LIMIT"


def test_a_window_beside_the_message_is_learnt():
    error = {"message": "the request exceeds the available context size", "n_ctx": 8192}
    policy = RequestPolicy()
    ask(policy, "failed", url=URL, status=400, body=json.dumps({"error": error}), prompt=LARGE)
    assert ask(policy, "limits")["usable"] == ask(RequestPolicy(), "limits", 8192)["usable"]


def test_a_quoted_body_has_no_escapes_that_would_hide_a_key():
    body = r'{"errors": ["bad sk-a\/b\u002Bc"]}'
    assert "sk-a/b+c" in ask(RequestPolicy(), "failed", url=URL, status=401, body=body)["message"]


def test_a_failure_in_the_reply_names_the_address():
    verdict = ask(RequestPolicy(), "failed", url=URL, code="GATEWAY_ERROR", message="No.")
    assert verdict["message"] == f"No. (at {URL})"


@pytest.mark.parametrize(("header", "wait"), [("3", 3000), ("3600", 3_600_000), ("soon", None)])
def test_retry_after_is_passed_on_and_named(header, wait):
    verdict = refuse(RequestPolicy(), 429, "Slow down.", retryAfter=header)
    assert verdict.get("waitMs") == wait
    assert (f"a wait of {header} s" in verdict["message"]) == bool(wait)


@pytest.mark.parametrize(
    "body",
    [
        "<title>400 The plain HTTP request was sent to HTTPS port</title>",
        "Client sent an HTTP request to an HTTPS server.",
        "<title>400 Bad Request</title>You're speaking plain HTTP to an SSL-enabled server port.",
        "This combination of host and port requires TLS.",
    ],
)
@pytest.mark.parametrize(
    ("scheme", "code"), [("http", "BAD_ADDRESS"), ("https", "INVALID_REQUEST")]
)
def test_a_server_that_asks_for_tls_is_a_bad_address(body, scheme, code):
    verdict = ask(RequestPolicy(), "failed", url=f"{scheme}://gateway.test", status=400, body=body)
    assert verdict["code"] == code
    assert ("Try https://" in verdict["message"]) == (scheme == "http")
