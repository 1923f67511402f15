"""The open releases from which the yes-or-no tasks are built: their files, checksums and terms."""

import re
from pathlib import Path

import hab
from hab.files.releases import PublishedFile, Release
from hab_automd.archives import sha256_of, text_of, texts_in

SETS = "abc"
RECORD_NAME = r"[0-9]{1,18}\.txt"
DIABETES_TABLE = "diabetic_data.csv"
_CHALLENGE = "https://physionet.org/files/challenge-2012/1.0.0"
_DIABETES = "diabetes+130-us+hospitals+for+years+1999-2008"


def diabetes_text(path: Path) -> str:
    """The table of encounters, from its own file or from a zip archive."""
    if path.suffix != ".zip":
        return text_of(path)
    if not (texts := texts_in(path, re.escape(DIABETES_TABLE))):
        raise hab.HabError(f"{path} has no {DIABETES_TABLE}.", "Is it the right archive?")
    return texts[DIABETES_TABLE]


def _records(letter: str, sha256: str, content_sha256: str) -> PublishedFile:
    return PublishedFile(
        f"{_CHALLENGE}/set-{letter}.tar.gz",
        sha256,
        content_sha256=content_sha256,
        digest=lambda path: sha256_of(texts_in(path, RECORD_NAME)),
        other_names=tuple(f"set-{letter}{ending}" for ending in (".tar.xz", ".tgz", ".zip", "")),
    )


def _outcomes(letter: str, sha256: str, content_sha256: str) -> PublishedFile:
    return PublishedFile(
        f"{_CHALLENGE}/Outcomes-{letter}.txt",
        sha256,
        content_sha256=content_sha256,
        digest=lambda path: sha256_of({"": text_of(path)}),
    )


PHYSIONET2012 = Release(
    dataset="PhysioNet/CinC Challenge 2012",
    dataset_url="https://physionet.org/content/challenge-2012/1.0.0/",
    licence="ODC-By-1.0",
    credit="Intensive-care stays: the PhysioNet/Computing in Cardiology Challenge 2012 (Silva et al. 2012; "
    "Goldberger et al. 2000).",
    files={
        "set-a.tar.gz": _records(
            "a",
            "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
            "e1bb3457b8f3fe59fd85d2af8f9ed528851e6f7f944433f2d9efbe0ac332caa5",
        ),
        "set-b.tar.gz": _records(
            "b",
            "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
            "65902e0c69570f7baaff4937ef7e7b172f554653e8f8ddae4ae4016d2fee3f41",
        ),
        "set-c.tar.gz": _records(
            "c",
            "a4a56b95bcee4d50a3874fe298bf2998f2ed0dd98a676579573dc10419329ee1",
            "ffe1cc22b8b2e3f281f8c30e37112ebbb4ad1eacb58babb01dbb6124fd35ba68",
        ),
        "Outcomes-a.txt": _outcomes(
            "a",
            "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
            "6cd911bb0325c4ac7f87296d9e2a86471d4609661380d1f6f2b132220e55876b",
        ),
        "Outcomes-b.txt": _outcomes(
            "b",
            "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
            "8919743fc8e82f36ceec80bbd173b3b47b5d60e5e110cd4f03a8d65bb8018caa",
        ),
        "Outcomes-c.txt": _outcomes(
            "c",
            "0b32dcb7753c0f18f2f5fde498a28618b8879c5e527ce0dae8ad120dd7e205c9",
            "664aca55cb63d14135fe28dbb09c1e43505c2e9d1994140fd32ce373ab0ba182",
        ),
    },
)

UCI_DIABETES = Release(
    dataset="Diabetes 130-US Hospitals",
    dataset_url=f"https://archive.ics.uci.edu/dataset/296/{_DIABETES}",
    licence="CC-BY-4.0",
    credit="Encounters: Diabetes 130-US Hospitals for Years 1999-2008 (Strack et al. 2014), from the UCI Machine "
    "Learning Repository.",
    files={
        DIABETES_TABLE: PublishedFile(
            f"https://archive.ics.uci.edu/static/public/296/{_DIABETES}.zip",
            "f82ac129da2ddd2299391ff6fbae3a6a58b3edcf59ac9d7bd480c00fe453112a",
            content_sha256="2c2f69c645710cc4f01933144070d0c78b07e4fd84412e07c78db64d9f929fb6",
            digest=lambda path: sha256_of({"": diabetes_text(path)}),
            other_names=(
                *(f"{folder}/{DIABETES_TABLE}" for folder in (_DIABETES, "dataset_diabetes")),
                *(f"{_DIABETES}.zip", "dataset_diabetes.zip"),
            ),
        )
    },
)
