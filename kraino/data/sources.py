"""Public data that kraino can fetch, and where it is published."""

import functools
from collections.abc import Callable
from pathlib import Path

from kraino.core.downloads import WrongFileError, download, download_unpacked, make_sha256_check
from kraino.core.errors import KrainoError
from kraino.core.paths import get_home_directory
from kraino.data import daquar
from kraino.data.images import ImageFinder

DAQUAR_URL = "https://datasets.d2.mpi-inf.mpg.de/mateusz14visual-turing/"
COCO_URL = "http://images.cocodataset.org/zips/"
VQA_URL = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/"
GLOVE_URL = "https://downloads.cs.stanford.edu/nlp/data/"

# DAQUAR publishes no checksums, so its question counts are verified instead.
DAQUAR_QUESTIONS = {"qa.894.raw.train.txt": 6795, "qa.894.raw.test.txt": 5673}

SHA256 = {
    "Questions_Train_mscoco.zip": (
        "c3b2bb6155528eeae95e0a914af394d6f0d98f8f2b51012c44b27778e1a96707"
    ),
    "Questions_Val_mscoco.zip": "e8839be5de2d711989bf0adc82e6717d1ce307d27c9b1dfb0abf413b79a5d4d0",
    "Questions_Test_mscoco.zip": "bd080c297fc863bf8258caa4864d3b5afab29373375a6637f8546338291e28c0",
    "Annotations_Train_mscoco.zip": (
        "a5f5f97c162a4ad44896be08bac6deaa258aa3fec281afcc84fe85ae44cb1ebc"
    ),
    "Annotations_Val_mscoco.zip": (
        "29377c35186d90aeab3e61bdad890f51215d1f88b700bd22ef19004d73bf284f"
    ),
    "v2_Questions_Train_mscoco.zip": (
        "05a64b6e2582d06d7585f5429674a9a33851878be1bff9f8668cdcf792df611e"
    ),
    "v2_Questions_Val_mscoco.zip": (
        "e71f6c5c3e97a51d050f28243e262b28cd0c48d11a6b4632d769d30d3f93222a"
    ),
    "v2_Questions_Test_mscoco.zip": (
        "982e2e687a86514b78ea83af356d151976c5e3fb4168a29ca543610574082ad7"
    ),
    "v2_Annotations_Train_mscoco.zip": (
        "fb101bcefe91422c543c2bb6d70af11eb3119d0ff745ae283d09acdf66250853"
    ),
    "v2_Annotations_Val_mscoco.zip": (
        "0caae7c8d1dafd852727f5ac046bc1efca9b72026bd6ffa34fc489f3a7b3291e"
    ),
    "glove.6B.zip": "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
    "glove.42B.300d.zip": "03d5d7fa28e58762ace4b85fb71fe86a345ef0b5ff39f5390c14869da0fc1970",
    "glove.840B.300d.zip": "c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f",
}


def get_download_directory(name: str) -> Path:
    return get_home_directory() / "downloads" / name


def _fetch_daquar() -> Path:
    root = get_download_directory("daquar")
    download_unpacked(DAQUAR_URL + "nyu_depth_images.tar", root / "images")
    finder, missing = ImageFinder(root), set()

    def check_question_count(expected: int, path: Path) -> None:
        try:
            split = daquar.read_file(path, finder)
        except KrainoError:
            split = None
        if split is None or len(split) != expected:
            raise WrongFileError(f"does not hold DAQUAR's {expected:,} questions")
        missing.update(split.find_missing_images())

    for name, expected in DAQUAR_QUESTIONS.items():
        download(DAQUAR_URL + name, root, functools.partial(check_question_count, expected))
    if missing:
        raise KrainoError(
            f"{len(missing):,} of DAQUAR's images are missing. "
            f"Delete {root / 'images'} and fetch again."
        )
    return root


def _fetch_vqa(name: str, prefix: str) -> Path:
    for file, sha256 in SHA256.items():
        if file.startswith((f"{prefix}Questions", f"{prefix}Annotations")):
            download(VQA_URL + file, get_download_directory(name), make_sha256_check(sha256))
    return get_download_directory(name)


def _fetch_coco() -> Path:
    for part in ("train2014", "val2014", "test2015"):
        download_unpacked(f"{COCO_URL}{part}.zip", get_download_directory("coco") / part)
    return get_download_directory("coco")


def _fetch_glove(file: str) -> Path:
    return download(
        GLOVE_URL + file, get_download_directory("glove"), make_sha256_check(SHA256[file])
    )


# Each entry downloads what is missing, and returns the directory or file.
DATASETS: dict[str, Callable[[], Path]] = {
    "daquar": _fetch_daquar,
    "vqa1": functools.partial(_fetch_vqa, "vqa1", ""),
    "vqa2": functools.partial(_fetch_vqa, "vqa2", "v2_"),
}
WORD_VECTORS: dict[str, Callable[[], Path]] = {
    "glove": functools.partial(_fetch_glove, "glove.42B.300d.zip"),
    "glove-6b": functools.partial(_fetch_glove, "glove.6B.zip"),
    "glove-840b": functools.partial(_fetch_glove, "glove.840B.300d.zip"),
}
SOURCES = {**DATASETS, "coco": _fetch_coco, **WORD_VECTORS}
