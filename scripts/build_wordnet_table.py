"""Derive the table of WordNet 3.0's nouns that WUPS uses.

python -m nltk.downloader wordnet
python scripts/build_wordnet_table.py
"""

import json
import lzma
from pathlib import Path

from nltk.corpus import wordnet

FOLDER = Path(__file__).parents[1] / "kraino" / "metrics"


def main() -> None:
    if wordnet.get_version() != "3.0":
        raise SystemExit(f"WUPS is defined on WordNet 3.0, not {wordnet.get_version()}.")
    # NLTK breaks ties between common ancestors by name, so number the senses in that order.
    senses = sorted(wordnet.all_synsets(wordnet.NOUN))
    number = {sense: index for index, sense in enumerate(senses)}
    words: dict[str, set[int]] = {}
    for sense in senses:
        for word in sense.lemma_names():
            words.setdefault(word.lower(), set()).add(number[sense])
    with wordnet.open("noun.exc") as lines:
        irregular = {form: bases for form, *bases in map(str.split, lines)}
    table = {
        "parents": [
            sorted(number[parent] for parent in sense.hypernyms() + sense.instance_hypernyms())
            for sense in senses
        ],
        "senses": {word: sorted(words[word]) for word in sorted(words)},
        "irregular": irregular,
    }
    text = json.dumps(table, separators=(",", ":"))
    (FOLDER / "wordnet-nouns.json.xz").write_bytes(lzma.compress(text.encode()))
    (FOLDER / "WORDNET-LICENSE").write_text(wordnet.license(), encoding="utf-8")


if __name__ == "__main__":
    main()
