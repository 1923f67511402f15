"""Reading users' files, and writing ours so that a crash loses nothing. The names in `__all__` are public."""

from hab.files.json_files import append_json, dump_json, json_objects, read_log
from hab.files.json_files import is_torn as is_torn
from hab.files.json_files import load_json as load_json
from hab.files.json_files import to_json as to_json
from hab.files.text import decode, read_text
from hab.files.writing import build_folder as build_folder
from hab.files.writing import home, lock_folder, write_atomic
from hab.files.writing import is_locked as is_locked
from hab.files.writing import is_private as is_private
from hab.files.writing import make_private as make_private
from hab.files.writing import refuse_existing as refuse_existing
from hab.files.writing import touch as touch

__all__ = [
    "append_json",
    "decode",
    "dump_json",
    "home",
    "json_objects",
    "lock_folder",
    "read_log",
    "read_text",
    "write_atomic",
]
