import pytest

import hab
from hab import files


def test_a_folder_lock_is_exclusive_and_is_released(tmp_path):
    with (
        files.lock_folder(tmp_path, ""),
        pytest.raises(hab.HabError, match="Busy"),
        files.lock_folder(tmp_path, "Busy"),
    ):
        pass
    with files.lock_folder(tmp_path, ""):
        pass
