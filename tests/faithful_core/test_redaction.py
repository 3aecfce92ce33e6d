from faithful_core.redaction import make_redactor, redact_secrets


def test_redact_secrets_matches_field_names_values_and_urls(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    fields = {
        "api_key": "abc",
        "max_new_tokens": 5,
        "servers": ["http://me:word@127.0.0.1/v1?key=abc&x=1", "sent from-the-environment"],
    }
    assert redact_secrets(fields) == {
        "api_key": "[hidden]",
        "max_new_tokens": 5,
        "servers": ["http://[hidden]@127.0.0.1/v1?key=[hidden]&x=1", "sent [hidden]"],
    }


def test_redactor_matches_key_without_prefix_or_newline(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "from-a-windows-file\r")
    redact_known = make_redactor(
        {"extra_headers": {"Authorization": "Bearer first-secret", "X-Auth": "second-one"}}
    )
    assert redact_known("b'from-a-windows-file\\r' first-secret second-one") == (
        "b'[hidden]\\r' [hidden] [hidden]"
    )


def test_redact_secrets_keeps_json_text_valid():
    assert redact_secrets('{"reason": "It says key=abc"}') == '{"reason": "It says key=[hidden]"}'
