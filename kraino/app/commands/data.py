"""The commands that download, inspect and encode data, and score answers without a model."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import kraino
from kraino.app import output
from kraino.app.options import (
    DataArgument,
    Json,
    ReadingOptions,
    SplitName,
    WordVectors,
    add_reading_options,
)
from kraino.core.errors import KrainoError, make_unknown_name_error


def fetch(
    name: Annotated[
        str, typer.Argument(help="daquar, vqa1, vqa2, coco, glove, a backbone, or a run.")
    ],
    as_json: Json = False,
) -> None:
    """Download data or word vectors, or download and compile a backbone's or a run's networks."""
    from kraino.backbones import BACKBONES, get_backbone, prepare
    from kraino.core.paths import find_shipped_runs
    from kraino.data.sources import SOURCES

    if name in SOURCES:
        result = {"name": name, "path": str(SOURCES[name]())}
    elif name in BACKBONES or ":" in name:
        backbone = get_backbone(name)
        prepare(backbone)
        result = {"name": backbone.name}
    elif name in find_shipped_runs() or Path(name).is_dir():
        run = kraino.load(name)
        run.use_litert()
        for network in run.answerer.get_networks():
            network.prepare()
        result = {"name": name}
    else:
        raise make_unknown_name_error(
            "download", name, [*SOURCES, *BACKBONES, *find_shipped_runs()]
        )
    output.print_result(
        result, as_json, lambda _: output.print_line(result.get("path", f"{name} is ready."))
    )


@add_reading_options
def info(
    data: DataArgument,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Count questions, images and answers, and find missing or shared images."""
    from kraino.data.summary import summarize

    output.print_result(
        summarize(kraino.load_dataset(data, **options)), as_json, output.print_summary
    )


def features(
    images: Annotated[Path, typer.Argument(help="A directory of images, or one image.")],
    backbone: Annotated[str, typer.Option(metavar="NAME")] = "siglip",
    vectors: Annotated[
        bool,
        typer.Option("--vectors", help="One vector per image, even from a backbone with grids."),
    ] = False,
    precision: Annotated[
        Literal["auto", "int8", "float", "bfloat16", "float32"], typer.Option()
    ] = "auto",
    backbone_weights: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    as_json: Json = False,
) -> None:
    """Encode images into the cache ahead of training."""
    from kraino.backbones import get_backbone
    from kraino.data.images import list_image_files
    from kraino.features.extraction import Extractor

    paths = [images] if images.is_file() else list(list_image_files(images))
    if not paths:
        raise KrainoError(f"There are no images in {images}.")
    network = get_backbone(backbone, backbone_weights)
    extractor = Extractor(
        network, grid=network.build_grid is not None and not vectors, precision=precision
    )
    extractor.load_lazily(paths)
    result = {"images": len(paths), "cache": str(extractor.cache.directory)}
    output.print_result(
        result, as_json, lambda _: output.print_line(f"{len(paths):,} images in {result['cache']}")
    )


@add_reading_options
def score(
    truth: Annotated[str, typer.Argument(help="Data, or a .txt file with one answer per line.")],
    predictions: Annotated[Path, typer.Argument(help="A file such as `predict` writes.")],
    prediction_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that holds the predictions.")
    ] = None,
    split: SplitName = None,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Score a file of answers against the truth."""
    scores = kraino.score(
        truth, predictions, split=split, prediction_column=prediction_column, **options
    )
    output.print_result(scores, as_json, output.print_scores)


@add_reading_options
def baselines(
    data: DataArgument,
    word_vectors: WordVectors = None,
    backbone: Annotated[
        str, typer.Option(metavar="NAME", help="For the nearest image.")
    ] = "resnet50",
    split: SplitName = None,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Score five ways of answering that need no training."""
    scores = kraino.baselines(
        data, split=split, word_vectors=word_vectors, backbone=backbone, **options
    )
    output.print_result(scores, as_json, output.print_baselines)
