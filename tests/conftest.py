"""What every test gets: no real key, no real cache, and seeded property tests."""

import gc
import os
import signal
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(20_000)  # Each worker imports every SDK, which is faster with fewer collections.

# No cloud's SDK may ask a metadata address for credentials. Google's reads its switch when it is imported.
os.environ["NO_GCE_CHECK"] = "true"
_CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_", "BEDROCK_", "VERTEX_", "FOUNDRY_", "GEMINI_")

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def _sealed_environment(tmp_path_factory):
    """One cache serves all workers, so that tools are installed once. For an empty cache, set HAB_HOME."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("HAB_", "ANTHROPIC_", "OPENAI_", "LMNR_")) and not name.startswith("HAB_TEST_"):
                patch.delenv(name)
        for name in [name for name in os.environ if name.startswith(_CLOUD_VARIABLES)]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
            patch.setenv(name, str(shared / "no-cloud-login"))
        patch.setenv("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential")  # It reads only variables.
        patch.setenv("HAB_HOME", os.environ.get("HAB_TEST_HOME") or str(shared / "hab-home"))
        patch.setenv("XDG_STATE_HOME", str(shared / "state"))  # For the key that signs runs.
        # An empty mirror turns an unintended download into an error.
        (shared / "no-mirror").mkdir(exist_ok=True)
        patch.setenv("HAB_MIRROR", str(shared / "no-mirror"))
        patch.setenv("HARBOR_TELEMETRY", "0")
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        yield


@pytest.fixture(scope="session")
def real_data():
    """Public data that may not be redistributed. CONTRIBUTING.md gives the folder's layout."""
    folder = Path(os.environ.get("HAB_TEST_DATA") or CHECKOUT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the real data may not be redistributed; set HAB_TEST_DATA to a copy")
    return folder
