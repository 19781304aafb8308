"""Finds a Hugging Face repository's files on disk, and downloads those that are missing."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

from kraino.core.console import ProgressBar, log
from kraino.core.errors import KrainoError
from kraino.core.files import read_json
from kraino.core.paths import get_home_directory

# The files that keras-hub reads. No repository has all of them.
KERAS_HUB_FILES = (
    "config.json",
    "preprocessor_config.json",
    "model.safetensors",
    # A repository in keras-hub's own format has these instead.
    "metadata.json",
    "image_converter.json",
    "model.weights.h5",
)

_CACHE = Path("downloads", "hub")

_used_files: ContextVar[dict[Path, Path] | None] = ContextVar("used", default=None)


@contextlib.contextmanager
def record_used_files() -> Iterator[dict[Path, Path]]:
    """Collect the pretrained files that a block requests, keyed by their path in KRAINO_HOME."""
    used_files: dict[Path, Path] = {}
    token = _used_files.set(used_files)
    try:
        yield used_files
    finally:
        _used_files.reset(token)


def record_file_use(relative_path: Path, path: Path) -> None:
    if (used_files := _used_files.get()) is not None and path.exists():
        used_files[relative_path] = path


def ensure_snapshot(repository: str, commit: str, files: Sequence[str] = KERAS_HUB_FILES) -> Path:
    """Return a directory with `files` at `commit`. A complete local copy is used offline."""
    snapshot_path = Path(f"models--{repository.replace('/', '--')}", "snapshots", commit)
    directory = _find_or_download(repository, commit, files, snapshot_path)
    for file in files:
        record_file_use(_CACHE / snapshot_path / file, directory / file)
    return directory


def _find_or_download(
    repository: str, commit: str, files: Sequence[str], snapshot_path: Path
) -> Path:
    cache = _get_kraino_cache()
    if _is_complete(cache / snapshot_path, files):
        return cache / snapshot_path
    import huggingface_hub

    # Weights that another library has put in HF_HOME are not downloaded again.
    if _has_weights(_get_hf_cache() / snapshot_path):
        cache = _get_hf_cache()
        if _is_complete(cache / snapshot_path, files):
            return cache / snapshot_path

    options = {
        "revision": commit,
        "allow_patterns": list(files),
        "cache_dir": cache,
        "tqdm_class": ProgressBar,
    }
    try:
        plan = huggingface_hub.snapshot_download(repository, dry_run=True, **options)  # type: ignore[call-overload]
        size = sum(file.file_size for file in plan if file.will_download)
        log.info("Downloading %s MB of %s into %s", f"{size / 1e6:,.0f}", repository, cache)
        huggingface_hub.snapshot_download(repository, **options)  # type: ignore[call-overload]
    # The hub client's errors derive from its HTTP library's, which changes between versions.
    except Exception as error:
        raise _make_download_error(repository, error) from None
    if not _is_complete(cache / snapshot_path, files):
        raise KrainoError(
            f"{repository} lacks safetensors or Keras weights, or a file that describes them."
        )
    return cache / snapshot_path


def resolve_commit(repository: str, revision: str) -> str:
    """Return the commit that a branch or tag points to. Offline, use the cached commit."""
    if re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    import huggingface_hub

    errors = []
    for cache, offline in ((_get_kraino_cache(), False), (_get_hf_cache(), True)):
        try:
            config = huggingface_hub.hf_hub_download(
                repository,
                "config.json",
                revision=revision,
                cache_dir=cache,
                local_files_only=offline,
            )
            return Path(config).parent.name
        except Exception as error:
            errors.append(error)
    raise _make_download_error(repository, errors[0])


def _make_download_error(repository: str, error: BaseException) -> KrainoError:
    from huggingface_hub.errors import DryRunError, LocalEntryNotFoundError

    # These two hide the cause, such as HF_HUB_OFFLINE=1 or HTTP 429, behind a fixed message.
    while isinstance(error, DryRunError | LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    return KrainoError(
        f"Could not download the weights of {repository}: {str(error).strip()}\n"
        "Try again, or give a directory that holds them: --set backbone_weights=DIRECTORY."
    )


def _get_kraino_cache() -> Path:
    return get_home_directory() / _CACHE


def _get_hf_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _has_weights(directory: Path) -> bool:
    return any((directory / file).exists() for file in ("model.safetensors", "model.weights.h5"))


def _is_complete(directory: Path, files: Sequence[str]) -> bool:
    present = {file for file in files if (directory / file).exists()}
    if files != KERAS_HUB_FILES:
        return present == set(files)
    if present >= {"config.json", "metadata.json", "image_converter.json", "model.weights.h5"}:
        return True
    # timm describes its preprocessing inside config.json.
    return present >= {"config.json", "model.safetensors"} and (
        "preprocessor_config.json" in present
        or "pretrained_cfg" in read_json(directory / "config.json")
    )
