"""Streams pretrained word vectors from GloVe, word2vec and fastText files."""

import contextlib
import functools
import gzip
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np

from kraino.core.console import log, make_progress_bar
from kraino.core.errors import KrainoError
from kraino.core.paths import PathLike
from kraino.data.sources import WORD_VECTORS
from kraino.text.tokens import is_word
from kraino.text.vocabulary import RESERVED, Vocabulary

# A word, and a function that parses its vector: most entries of a large file are never parsed.
Entry = tuple[bytes, Callable[[], np.ndarray]]

_MAX_LINE_BYTES = 2**20
_NUMBER = re.compile(rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.I)


def read_vectors(source: PathLike, words: Collection[str], extra: int = 0) -> dict[str, np.ndarray]:
    """Return the vectors of `words`, and of the first `extra` other words in the file.

    These files list common words first. Only the requested vectors are held in memory. A word
    that the file has only with capitals, such as "Paris", takes that vector.

    Args:
        source: A text or word2vec binary (`.bin`) file, which may be zipped or gzipped,
            or a name that `kraino fetch` knows, such as "glove".
    """
    path = Path(source).expanduser()
    if source in WORD_VECTORS and not path.exists():
        path = WORD_VECTORS[str(source)]()
    vectors: dict[str, np.ndarray] = {}
    lower_case: set[str] = set()
    remaining = set(words)
    try:
        with (
            _open_vector_file(path) as (file, name),
            make_progress_bar("Word vectors", unit=" words") as bar,
        ):
            for spelling, parse in _read_entries(file, binary=name.lower().endswith(".bin")):
                bar.update()
                token = spelling.decode(errors="replace")
                word = token.lower()
                if word in vectors:
                    if word != token or word in lower_case:
                        continue
                elif word not in remaining:
                    if extra == 0 or not is_word(word):
                        continue
                    extra -= 1
                vectors[word] = parse()
                if not np.isfinite(vectors[word]).all():
                    raise ValueError(f"the vector of {token!r} is not finite")
                if word == token:
                    lower_case.add(word)
                    remaining.discard(word)
                if not remaining and not extra:
                    break
    except FileNotFoundError:
        raise KrainoError(f"The word vector file {path} does not exist.") from None
    except (ValueError, EOFError, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise KrainoError(
            f"{path} is not a valid GloVe, word2vec or fastText .vec file: {error}."
        ) from None
    if vectors.keys().isdisjoint(words):
        raise KrainoError(f"{path} has none of the questions' words. Is it for another language?")
    return vectors


def embed_vocabulary(
    vocabulary: Vocabulary, vectors: dict[str, np.ndarray], seed: int
) -> tuple[Vocabulary, np.ndarray]:
    """Extend a vocabulary by every word that has a vector, and return its embedding table."""
    question_words = vocabulary.words[len(RESERVED) :]
    if missing_count := sum(word not in vectors for word in question_words):
        log.info(
            "%s of %s question words have no pretrained vector.", missing_count, len(question_words)
        )
    extended = Vocabulary([*vocabulary.words, *vectors])
    pretrained = np.stack(list(vectors.values()))
    # Words that the file lacks get random vectors, so that they still differ from each other.
    table = np.random.default_rng(seed).normal(
        0, pretrained.std(), (len(extended), pretrained.shape[1])
    )
    table = table.astype(np.float32)
    table[:2] = 0
    for index, word in enumerate(extended.words):
        if word in vectors:
            table[index] = vectors[word]
    return extended, table


@contextlib.contextmanager
def _open_vector_file(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            if not archive.filelist:
                raise ValueError("the archive is empty")
            # glove.6B.zip holds four widths, and the paper uses the widest.
            member = max(archive.filelist, key=lambda info: info.file_size)
            log.info("Reading %s from %s", member.filename, path.name)
            with io.BufferedReader(cast(io.RawIOBase, archive.open(member))) as zipped:
                yield zipped, member.filename
    elif path.suffix.lower() == ".gz":
        with gzip.open(path) as unzipped:
            yield cast(IO[bytes], unzipped), path.stem
    else:
        with path.open("rb") as plain:
            yield plain, path.name


def _read_entries(file: IO[bytes], binary: bool) -> Iterator[Entry]:
    first = file.readline(_MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf")
    fields = first.split()
    has_header = len(fields) == 2 and all(field.isdigit() for field in fields)
    if binary:
        if not has_header:
            raise ValueError("it lacks word2vec's header; for fastText, use the .vec file")
        return _read_binary_entries(file, int(fields[0]), int(fields[1]))
    remaining_lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
    first_lines = [] if has_header else [first, *itertools.islice(remaining_lines, 9)]
    width = int(fields[1]) if has_header else _infer_width(first_lines)
    if width < 1:
        raise ValueError("its first lines hold no vectors")
    return _read_text_entries(itertools.chain(first_lines, remaining_lines), width)


def _infer_width(lines: list[bytes]) -> int:
    """Count the numbers per line. A token may hold spaces, and even end in a number."""
    counts = Counter(
        len(list(itertools.takewhile(_NUMBER.fullmatch, line.split()[:0:-1])))
        for line in lines
        if line.strip()
    )
    return max(counts, key=counts.__getitem__, default=0)


def _read_text_entries(lines: Iterator[bytes], width: int) -> Iterator[Entry]:
    for line in filter(None, map(bytes.rstrip, lines)):
        # Some GloVe tokens hold spaces, so the numbers are counted from the right.
        space_count = line.count(b" ")
        if space_count < width:
            raise ValueError(f"the line {line[:30]!r}... has fewer than {width} numbers")
        word = line[: line.index(b" ")] if space_count == width else line.rsplit(b" ", width)[0]
        yield word, functools.partial(_parse_numbers, line, len(word))


def _parse_numbers(line: bytes, start: int) -> np.ndarray:
    return np.array(line[start:].split(), np.float32)


def _read_binary_entries(file: IO[bytes], count: int, width: int) -> Iterator[Entry]:
    size = 4 * width
    buffer, start = b"", 0
    for _ in range(count):
        space = buffer.find(b" ", start)
        while space < 0 or len(buffer) < space + 1 + size:
            chunk = file.read(2**16)
            if not chunk or len(buffer) - start > _MAX_LINE_BYTES:
                raise ValueError(f"it does not hold the {count:,} words that it declares")
            buffer, start = buffer[start:] + chunk, 0
            space = buffer.find(b" ")
        word, start = buffer[start:space].lstrip(b"\n"), space + 1 + size
        yield word, functools.partial(np.frombuffer, buffer[space + 1 : start], "<f4")
