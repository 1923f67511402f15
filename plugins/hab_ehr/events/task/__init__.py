"""The files that go into tasks. The verifier uses only the standard library and automd's scorers."""
