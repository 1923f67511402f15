import hab


def test_secrets_are_removed_at_any_depth_and_placeholders_are_not(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-a-long-secret\n")
    monkeypatch.setenv("LOCAL_API_KEY", "EMPTY")
    hab.keep_secret("declared-secret")
    value = {"sk-a-long-secret": ["x declared-secret y", 3, "EMPTY"]}
    assert hab.redact(value) == {"[redacted]": ["x [redacted] y", 3, "EMPTY"]}
