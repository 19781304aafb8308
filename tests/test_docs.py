"""The commands, code and links of the README and the manual."""

import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
import typer

from kraino.app.cli import app
from kraino.backbones import BACKBONES
from kraino.models.custom.builder import BUILDERS
from kraino.models.fda import regions
from kraino.models.recipe import get_setting_fields
from kraino.models.registry import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("weights/*/README.md")]
# These need the shipped models or public data, or never end. Other tests run them.
ELSEWHERE = re.compile(r"demo|serve|fetch|daquar|vqa1|predict blip|^kraino ask(?!.*--run)")


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = re.split("\n|&&", "".join(blocks(page, "sh")).replace("\\\n", " "))
    return [line.strip() for line in lines if line.strip().startswith("kraino ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    known = typer.main.get_command(app).commands
    for line in commands(page):
        _, name, *arguments = shlex.split(line, comments=True)
        known[name].make_context(name, arguments)
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_readmes_first_commands_ask_about_a_shipped_photo_and_run_the_tests():
    """`.ci/run` executes these two lines, and has no other step for the quick tests."""
    first, second = "".join(blocks(PAGES[0], "sh")).splitlines()[:2]
    assert (ROOT / re.search(r"&& kraino ask (\S+)", first)[1]).is_file()
    assert second.endswith("&& pytest")


@pytest.mark.slow
def test_commands_and_code_run(cli, shapes_folder, shapes, tiny_blip, tmp_path, monkeypatch):
    """In the pages' order, with the tiny backbone under each name, and for one epoch."""
    for name in ("siglip", "resnet50"):
        monkeypatch.setitem(BACKBONES, name, BACKBONES["tiny"])
    for name, model in MODELS.items():
        own = get_setting_fields(model.recipe)
        brief = {"epochs": 1, "refit": False, "blip_weights": tiny_blip["backbone_weights"]}
        brief = {key: value for key, value in brief.items() if key in own}
        brief = model.recipe.replace(**brief | (tiny_blip if name == "blip" else {}))
        monkeypatch.setitem(MODELS, name, model._replace(recipe=brief))
    monkeypatch.setattr(regions, "DETECTORS", {})
    monkeypatch.chdir(shutil.copytree(shapes_folder, tmp_path / "work"))
    shutil.copy("shapes.csv", "questions.csv")
    shutil.copy(shapes["test"][0].path, "photo.jpg")
    rows = "".join(f"{e.image},{e.answer},big\n" for e in shapes["train"][::3])
    for name in ("truth.txt", "predictions.txt"):
        Path(name).write_text("cup\n")
    Path("stock.csv").write_text(f"photo,colour,size\n{rows}")

    for line in (line for page in PAGES for line in commands(page) if not ELSEWHERE.search(line)):
        result = cli(*shlex.split(line, comments=True)[1:])
        assert result.returncode == 0, (line, result.stderr)
    names = {"data": shapes}
    # The pages register models, which other tests must not see.
    with mock.patch.dict(MODELS), mock.patch.dict(BUILDERS):
        for code in (code for page in PAGES for code in blocks(page, "python")):
            if "torchvision" not in code:
                exec(code, names)
