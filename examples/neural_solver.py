"""The original Kraino's command line, translated to `kraino.train`.

    python examples/neural_solver.py --dataset=daquar-triples --max_epoch=20 --metric=wups \\
        --model=sequential-blind-recurrent_fusion-single_answer --verbosity=monitor_test_metric

KRAINO_DATA names the data's folder; without it the data is fetched. See docs/original.md.
"""

import argparse
import os
import shlex
import sys

from local_data import local_data

import kraino

# Each model's question encoder, where None is --text_encoder's, and whether it sees the image.
MODELS = {
    "sequential-blind-temporal_fusion-single_answer": ("bow", False),
    "sequential-blind-recurrent_fusion-single_answer": (None, False),
    "sequential-blind-cnn_fusion-single_answer_with_temporal_fusion": ("cnn", False),
    "sequential-multimodal-temporal_fusion-single_answer": ("bow", True),
    "sequential-multimodal-recurrent_fusion-at_last_timestep_multimodal_fusion-single_answer": (
        None,
        True,
    ),
}
# Each data set's folders in KRAINO_DATA, and the name to fetch it by.
DATASETS = {
    "daquar-triples": (("daquar", "daquar-triples"), "daquar"),
    "vqa-real_images-open_ended": (("vqa*",), "vqa1"),
}
PERCEPTIONS = {"googlenet": "googlenet", "vgg_net": "vgg19", "fb_resnet": "resnet152"}
LAYERS = {"googlenet": "pool5-7x7_s1", "vgg_net": "fc7", "fb_resnet": "res5c-152"}
OPERATIONS = {"ave": "mean", "mul": "product", "sum": "sum", "concat": "concat"}
METRICS = {"wups": ("accuracy", "wups_0.9", "wups_0.0"), "vqa": ("vqa_accuracy",)}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--dataset", choices=DATASETS, default="daquar-triples")
    add("--model", choices=MODELS, required=True, metavar="MODEL")
    add("--text_encoder", choices=("lstm", "gru"))
    add("--word_representation", choices=("one_hot", "dense"), default="one_hot")
    add("--textual_embedding_size", type=int)
    add("--hidden_state_size", type=int)
    add("--batch_size", type=int, default=755)
    add("--temporal_fusion", choices=("sum", "ave"))
    add("--multimodal_fusion", choices=OPERATIONS)
    add("--perception", help=f"{', '.join(PERCEPTIONS)}, or any of kraino's backbones")
    add("--perception_layer", choices=[p + n for n in LAYERS.values() for p in ("", "l2_")])
    add("--max_epoch", type=int, default=10)
    add("--max_era", type=int, default=1)
    add("--validation_split", type=float, default=0.1)
    add("--metric", choices=METRICS)
    add("--verbosity", choices=("monitor_test_metric", "monitor_val_metric"))
    add("--vqa_answer_mode", choices=("single_frequent",))
    add("--number_most_frequent_qa_pairs", type=int)
    add("--use_whole_answer_as_answer_word", action="store_true")
    return parser.parse_args()


def note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


def vision(flags: argparse.Namespace) -> dict:
    perception, layer = flags.perception or "googlenet", flags.perception_layer
    if layer and layer.removeprefix("l2_") != LAYERS.get(perception, layer.removeprefix("l2_")):
        raise kraino.KrainoError(f"--perception_layer={layer} is no layer of {perception}.")
    backbone = PERCEPTIONS.get(perception, perception)
    weights = local_data(f"{backbone}.safetensors", f"{backbone}*.h5")
    if not (flags.perception or layer or weights):
        note("KRAINO_DATA holds no googlenet.safetensors, so resnet50 stands in for GoogLeNet.")
        perception = backbone = "resnet50"
    return {
        "backbone": backbone,
        "normalize_image": layer.startswith("l2_") if layer else perception not in LAYERS,
        "fusion": OPERATIONS[flags.multimodal_fusion or "concat"],
        **({"backbone_weights": weights} if weights else {}),
    }


def translate(flags: argparse.Namespace) -> tuple[str, dict]:
    encoder, sees = MODELS[flags.model]
    dense, epochs = flags.word_representation == "dense", flags.max_epoch * flags.max_era
    used = {
        "text_encoder": encoder is None,
        "temporal_fusion": encoder is not None,
        "textual_embedding_size": not dense,
        "hidden_state_size": dense or encoder != "bow",
        **dict.fromkeys(("multimodal_fusion", "perception", "perception_layer"), sees),
    }
    for name, is_used in used.items():
        if getattr(flags, name) is not None and not is_used:
            note(f"this model does not use --{name}, so it is ignored.")

    settings = {
        "question_encoder": encoder or flags.text_encoder or "lstm",
        "hidden_size": flags.hidden_state_size or 1000,
        "answer_unit": "whole" if flags.use_whole_answer_as_answer_word else "first_item",
        "top_answers": flags.number_most_frequent_qa_pairs or 2000,
        "batch_size": flags.batch_size,
        "validation_share": flags.validation_split,
        # As in the original: all epochs run, once, and the weights are not averaged.
        **{"epochs": epochs, "patience": epochs, "refit": False, "weight_averaging": 0},
        "dropout": 0.5,
    }
    if dense:
        settings["word_vectors"] = local_data("glove/glove*", "glove*.txt", "glove*.zip") or "glove"
    else:
        settings["embedding_size"] = flags.textual_embedding_size or 1000
    if encoder:
        settings["pooling"] = OPERATIONS[flags.temporal_fusion or "ave"]
    return ("refined", settings | vision(flags)) if sees else ("question-only", settings)


def main() -> None:
    flags = parse()
    folders, name = DATASETS[flags.dataset]
    source = local_data(*folders) or os.environ.get("KRAINO_DATA") or name
    metric = flags.metric or ("wups" if name == "daquar" else "vqa")
    if metric == "vqa" and name == "daquar":
        raise kraino.KrainoError("--metric=vqa needs VQA's ten answers. Use --metric=wups.")
    model, settings = translate(flags)
    changes = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    command = ["kraino", "train", str(source), "--out", "run", "--model", model, *changes]
    print(shlex.join(command), flush=True)

    data = kraino.load_dataset(source)
    run = kraino.train(data, model, **settings)
    for era, entry in enumerate(run.history[flags.max_epoch - 1 :: flags.max_epoch], 1):
        validation = f", validation {entry['validation']:.2f}" if "validation" in entry else ""
        print(f"Era {era}: loss {entry['loss']:.3f}{validation}")
    split = "test" if flags.verbosity == "monitor_test_metric" else "val"
    if split == "val" and "validation" in run.scores:
        scores = run.scores["validation"]
    elif flags.verbosity:
        scores = run.evaluate(data, split=split)
    else:
        return
    print(f"{split}:", ", ".join(f"{key} {scores[key]:.2f}" for key in METRICS[metric]))


if __name__ == "__main__":
    try:
        main()
    except kraino.KrainoError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
