import dataclasses
import json
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

import kraino
from kraino import KrainoError, Region
from kraino.data.regions import RegionIndex
from kraino.models.fda.matching import Matcher
from kraino.models.fda.patches import find_boxes, pool_patches
from kraino.models.fda.proposals import compute_iou, propose_boxes
from kraino.models.fda.regions import DETECTORS
from kraino.text.tokens import tokenize

LABELS = ["table lamp", "dining table", "person", "chest of drawers", "sofa", "shelf"]


@pytest.mark.parametrize(
    ("question", "named"),
    [
        ("is the lamp on the table", ["table lamp", "dining table"]),
        ("is the table under the lamps", ["dining table", "table lamp"]),
        ("which people face the shelves", ["person", "shelf"]),
        ("what is on the chest", ["chest of drawers"]),
        ("what colour is the couch", ["sofa"]),
        ("what is in the picture", []),
    ],
)
def test_words_select_labels_in_the_questions_order(question, named):
    # "the" has the same vector as "sofa", and must still select nothing.
    vectors = {"sofa": [1.0, 0], "couch": [0.9, 0.4], "the": [1.0, 0], "colour": [1.0, 0]}
    matcher = Matcher.from_vectors({word: np.array(vector) for word, vector in vectors.items()})
    assert [LABELS[index] for index in matcher.select(tokenize(question), LABELS, 0.5)] == named


def test_the_network_is_the_published_one():
    model = kraino.models.build_fda(50, 1000, 2048)
    assert model.get_layer("word_embedding").output_dim == 300
    assert [model.get_layer(name).units for name in ("question_lstm", "image_lstm")] == [512, 512]
    steps = np.random.default_rng(0).random((1, 2, 2048), np.float32)

    def compute_output(image):
        return np.array(model({"question": np.array([[4, 5]]), "image": image}))

    assert compute_output(np.pad(steps, ((0, 0), (0, 3), (0, 0)))) == pytest.approx(
        compute_output(steps), abs=1e-5
    )
    assert compute_output(steps[:, ::-1].copy()) != pytest.approx(compute_output(steps), abs=1e-5)


def test_regions_beat_the_same_network_without_them(scenes, train_small):
    settings = {"epochs": 8, "hidden_size": 32, "learning_rate": 0.01, "dropout": 0.1}
    focused, plain = (
        train_small(scenes, "fda", max_regions=max_regions, **settings).evaluate(scenes)["accuracy"]
        for max_regions in (24, 0)
    )
    assert focused >= plain + 15


def test_boxes_are_clipped_to_the_image_and_limited(stored, scenes):
    boxes = [(5, 5, 5, 90), (200, 0, 300, 50), (-20, 100.5, 60, 400), *[(0, 0, 9, 9)] * 9]
    encoded = stored("fda").look(scenes["test"][0].path, [("square", box) for box in boxes])
    assert [region.box for region in encoded.regions] == [(0, 100, 60, 128), *[(0, 0, 9, 9)] * 3]


def test_ask_lists_and_draws_the_regions_that_it_read(cli, stored, scenes, tmp_path):
    example = scenes["test"][0]
    result = cli(
        *("ask", example.path, "is the disc left of the triangle", "what is it"),
        *("--run", stored("fda").folder, "--boxes", example.path.parents[1] / "boxes.csv"),
        *("--heatmap", tmp_path / "boxes.png", "--json"),
    )
    named, unmatched = json.loads(result.stdout)
    assert [region["label"] for region in named["regions"]] == ["circle", "triangle"]
    assert unmatched["regions"] == []
    first, second = (Image.open(tmp_path / f"boxes-{n}.png").tobytes() for n in (1, 2))
    assert first != second


def test_proposals_without_opencv_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(kraino.KrainoError, match="extra `opencv`"):
        propose_boxes(Image.new("RGB", (8, 8)), 1)


def test_proposals_find_a_plain_object():
    image = Image.new("RGB", (400, 200), "white")
    ImageDraw.Draw(image).rectangle(box := (220, 40, 340, 150), "red")
    assert compute_iou(propose_boxes(image, 5), np.array([box])).max() > 0.8


def test_detected_boxes_are_labelled_and_cached(stored, shapes, empty_home, capsys):
    rows = shapes["test"].with_examples(
        kraino.Example(e.image, "is it red or green or blue", path=e.path)
        for e in shapes["test"][:9]
    )
    replies = stored("fda").predict(rows)
    assert "Finding regions in 3 images" in capsys.readouterr().err
    assert replies[0].regions
    assert replies[0].regions == stored("fda").ask(rows[0].path, rows[0].question).regions
    assert stored("fda").predict(rows) == replies
    assert capsys.readouterr().err == ""


def test_each_label_gets_one_box_and_two_names_of_an_object_share_it():
    cosines = np.zeros((14, 14, 4), np.float32)
    cosines[2:8, 7:13, 0], cosines[2:9, 7:13, 1], cosines[10:, :4, 3] = 0.3, 0.2, 0.1
    labels, boxes = find_boxes(cosines.reshape(196, 4), np.zeros(4), 3)
    assert labels.tolist() == [0, 1, 3]
    assert (14 * boxes).round().tolist() == [[7, 2, 13, 8], [7, 2, 13, 8], [0, 10, 4, 14]]
    assert find_boxes(cosines.reshape(196, 4), np.array([0, 0, 0, 0.5]), 1)[0].tolist() == [3]


def test_a_box_pools_each_patch_by_the_area_that_it_covers():
    pooled = pool_patches(np.eye(4, dtype=np.float32), np.array([[0.25, 0, 1, 0.5]], np.float32))
    assert pooled[0] == pytest.approx([1 / 3, 2 / 3, 0, 0])


@pytest.fixture(scope="module")
def patches_run(scenes, train_small, tmp_path_factory):
    settings = {"epochs": 8, "hidden_size": 32, "learning_rate": 0.01, "dropout": 0.1}
    out = tmp_path_factory.mktemp("runs") / "patches"
    train_small(scenes, "fda", regions="patches", out=out, **settings)
    return kraino.load(out)


def test_pooled_patches_distinguish_the_input_boxes(patches_run, scenes):
    assert patches_run.evaluate(scenes)["accuracy"] > 90


def test_detected_boxes_carry_the_nouns_of_the_training_questions(patches_run, scenes):
    rows = scenes["test"].with_examples(
        dataclasses.replace(e, regions=None) for e in scenes["test"][:8]
    )
    labels = {region.label for region in patches_run.look(rows[0].path).regions}
    assert labels == {"triangle", "square", "circle", "pentagon"}
    for example, reply in zip(rows, patches_run.predict(rows), strict=True):
        single_reply = patches_run.ask(example.path, example.question)
        assert len(reply.regions) == 1
        assert reply.regions == single_reply.regions
        assert reply.confidence == pytest.approx(single_reply.confidence, abs=1e-4)


def test_an_object_with_two_names_is_read_once(patches_run, scenes):
    named = [("square", (0, 0, 64, 64)), ("circle", (0, 0, 64, 64)), ("triangle", (9, 9, 40, 40))]
    image = patches_run.look(scenes["test"][0].path, named)
    reply = patches_run.ask(image, "is the circle a square or a triangle")
    assert [region.label for region in reply.regions] == ["circle", "triangle"]


def test_questions_without_nouns_train_on_the_whole_image(shapes, train_small):
    rows = [dataclasses.replace(e, question="welche farbe") for e in shapes["train"][::3]]
    run = train_small(shapes["train"].with_examples(rows), "fda", regions="patches", epochs=1)
    assert run.look(rows[0].path).regions == ()


@pytest.mark.slow
@pytest.mark.parametrize("export_format", ["savedmodel", "litert"])
def test_a_run_on_patches_exports(patches_run, tmp_path, export_format):
    # An export is kept only if it answers as its run does.
    assert (patches_run.export(tmp_path / "export", format=export_format) / "README.md").is_file()


def test_a_users_detector(stored, scenes, monkeypatch):
    monkeypatch.setitem(DETECTORS, "halves", None)
    kraino.register_detector("halves")(lambda image: [("square", (0, 0, image.width / 2, 99))])
    run = stored("fda").with_settings(detector="halves")
    assert run.ask(scenes["test"][0].path, "the square?").regions == (("square", (0, 0, 64, 99)),)
    with pytest.raises(KrainoError, match="register_detector"):
        stored("fda").with_settings(detector="absent")


COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}],
    "categories": [{"id": 3, "name": "dog"}],
    "annotations": [{"image_id": 7, "category_id": 3, "bbox": [10, 20, 30, 40]}],
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("instances.json", json.dumps(COCO)),
        ("corners.csv", "file_name,class,xmin,ymin,xmax,ymax\na.jpg,dog,10,20,40,60"),
        ("sizes.csv", "image;label;x;y;width;height\na;dog;10,0;20;30;40"),
        ("lists.jsonl", '{"image": "a.jpg", "label": "dog", "bbox": [10, 20, 30, 40]}'),
    ],
)
def test_every_layout_of_boxes(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert RegionIndex([tmp_path / name]).of("a.jpg") == (Region("dog", (10, 20, 40, 60)),)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,x,4", "row 2"),
        ("1,2,inf,4", "row 2"),
        ('1,2,"1,300",4', "plain numbers"),
        (".1,.2,.3,.4", "pixels"),
    ],
)
def test_bad_boxes_are_refused(tmp_path, row, message):
    (tmp_path / "b.csv").write_text(f"image,label,x,y,w,h\na,dog,{row}")
    with pytest.raises(KrainoError, match=message):
        RegionIndex([tmp_path / "b.csv"])


def test_cocos_own_file(shared):
    path = next((shared / "data/coco-tiny").rglob("instances*.json"))
    region_index, images = RegionIndex([path]), json.loads(path.read_bytes())["images"]
    assert sum(len(region_index.of(image["file_name"])) for image in images) == 470
