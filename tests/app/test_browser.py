"""The server's page and the report, in Chromium on a phone's screen."""

import dataclasses
import re
import shutil
import threading
from unittest import mock

import httpx
import pytest
import uvicorn
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import kraino
from kraino.app.server import api

pytestmark = pytest.mark.slow

QUESTION = "what colour is the square?"


class Server:
    """A server that can be stopped, and started again on its port with an empty store."""

    port = 0

    def start(self, run):
        listener = api.create_listener("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}/"
        self._server = uvicorn.Server(uvicorn.Config(api.create_app(run), log_level="error"))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser):
    """A page that must not throw, violate its Content-Security-Policy, or load external URLs."""
    tab, errors = browser.new_page(viewport={"width": 390, "height": 720}), []
    allowed = ("http://127.0.0.1:", "file:", "data:", "blob:")
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda log: "Security Policy" in log.text and errors.append(log.text))
    tab.on(
        "request",
        lambda request: request.url.startswith(allowed) or errors.append(request.url),
    )
    yield tab
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    tab.close()
    assert not errors


@pytest.fixture
def server(stored):
    server = Server()
    server.start(stored("grounded"))
    yield server
    server.stop()


@pytest.fixture
def page(tab, server):
    tab.goto(server.address)
    return tab


@pytest.fixture
def photo(shapes, tmp_path):
    Image.open(shapes["test"][0].path).resize((300, 600)).save(path := tmp_path / "portrait.png")
    return path


def select_photo(page, path):
    page.set_input_files("#file", path)
    expect(page.locator("#status")).not_to_contain_text("Reading")
    return page.locator("#picture").get_attribute("src")


def submit_question(page, question=QUESTION):
    page.fill("#question", question)
    page.press("#question", "Enter")
    expect(page.locator("#status")).not_to_contain_text("Thinking")
    return page.locator("#status").inner_text()


def test_a_photo_is_asked_about_by_keyboard(page, photo, stored):
    page.focus("#model")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files(photo)
    expect(page.locator("#question")).to_be_focused()
    page.keyboard.type(f"{QUESTION}\n")
    answer = page.locator("#answers b")
    expect(answer).to_have_text(stored("grounded").ask(photo, QUESTION).answer)
    expect(answer).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == 0


def test_the_page_recovers_after_a_server_restart(page, server, photo, stored):
    server.stop()
    select_photo(page, photo)
    expect(page.locator("#status")).to_contain_text("cannot be reached")
    assert "kraino serve" in submit_question(page)
    server.start(stored("grounded"))
    assert submit_question(page) == ""
    server.stop()
    server.start(stored("refined"))
    assert submit_question(page) == ""
    expect(page.locator("#answers li")).to_have_count(2)
    expect(page.locator("#model")).to_contain_text("refined")
    expect(page.locator("#answers li").last).to_contain_text("Answered by grounded, before")
    expect(page.locator("#answers li").first).not_to_contain_text("Answered by")


def test_a_restart_is_detected_when_the_server_already_holds_the_photo(page, server, photo, stored):
    select_photo(page, photo)
    submit_question(page)
    server.stop()
    server.start(stored("refined"))
    httpx.post(f"{server.address}images", files={"image": photo.read_bytes()}, trust_env=False)
    submit_question(page)
    expect(page.locator("#model")).to_contain_text("refined")
    expect(page.get_by_text("Answered by grounded")).to_have_count(1)


def record_posts(page):
    urls = []
    page.on("request", lambda request: request.method == "POST" and urls.append(request.url))
    return urls


def test_dragging_the_photo_does_nothing(page, photo):
    select_photo(page, photo)
    submit_question(page)
    events = record_posts(page)
    page.on("filechooser", lambda chooser: events.append(chooser))
    box = page.locator("#picture").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for script in ("getSelection().empty()", "getSelection().selectAllChildren(document.body)"):
        page.evaluate(script)
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 20, y, steps=5)
        page.mouse.up()
        expect(page.locator("#status")).to_be_empty()
    submit_question(page, "what shape is it?")
    assert len(events) == 1
    expect(page.locator("#answers li")).to_have_count(2)


def test_pasting_text_with_an_image_pastes_only_the_text(page, photo, shapes):
    copy_script = """([bytes, text]) => navigator.clipboard.write([new ClipboardItem({
        "image/png": new Blob([new Uint8Array(bytes)], { type: "image/png" }),
        ...text && { "text/plain": new Blob([text], { type: "text/plain" }) },
    })])"""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    select_photo(page, photo)
    for text, expected_name in ((QUESTION, "portrait.png"), ("", "image.png")):
        page.evaluate(copy_script, [list(shapes["test"][-1].path.read_bytes()), text])
        page.press("#question", "ControlOrMeta+v")
        expect(page.locator("#question")).to_have_value(QUESTION)
        expect(page.locator("#picture")).to_have_attribute("alt", expected_name)


def test_a_double_click_asks_once(page, photo):
    select_photo(page, photo)
    urls = record_posts(page)
    page.fill("#question", QUESTION)
    page.get_by_role("button", name="Ask", exact=True).hover()
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        expect(page.locator("#answers li")).to_have_count(1)
    page.fill("#question", "what shape is it?")
    page.evaluate("form.requestSubmit(), form.requestSubmit()")
    expect(page.locator("#answers .asked")).to_have_text(["what shape is it?", QUESTION])
    assert len(urls) == 2


def test_a_failed_question_stays_in_the_list(page, photo):
    select_photo(page, photo)
    page.evaluate(f"ask('???'), ask({QUESTION!r})")
    expect(page.locator("#answers li")).to_have_count(2)
    expect(page.locator("#answers li").last).to_contain_text("'???' holds no words")


def test_the_list_persists_across_navigation_and_reselecting_the_photo(page, server, photo, stored):
    select_photo(page, photo)
    submit_question(page)
    select_photo(page, photo)
    expect(page.locator("#answers li")).to_have_count(1)
    page.get_by_text("Use it from a program").click()
    page.get_by_text("Back to the page").click()
    assert submit_question(page, "what shape is it?") == ""
    expect(page.locator("#answers li")).to_have_count(2)

    server.stop()
    server.start(stored("refined"))
    page.reload()
    assert "Pick it again" in submit_question(page)
    select_photo(page, photo)
    assert submit_question(page) == ""
    expect(page.locator("#answers .asked")).to_have_text([QUESTION, "what shape is it?", QUESTION])


def test_a_refused_question_clears_the_heat_map_and_keeps_the_list(page, photo):
    preview_url = select_photo(page, photo)
    for refused, reason in (("<?>", "'<?>' holds no words"), ("what " * 400, "2,000 characters")):
        submit_question(page)
        assert page.locator("#picture").get_attribute("src") != preview_url
        assert reason in submit_question(page, refused)
        expect(page.locator("#picture")).to_have_attribute("src", preview_url)
    expect(page.locator("#answers .asked")).to_have_text([QUESTION] * 2)
    page.locator("#answers button").last.click()
    expect(page.locator("#picture")).not_to_have_attribute("src", preview_url)


def test_the_photo_changes_only_for_another_photo(page, photo, shapes, tmp_path):
    first = select_photo(page, photo)
    drop_script = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "b.png"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop_script, list(shapes["test"][-1].path.read_bytes()))
    submit_question(page)
    expect(page.locator("#picture")).to_have_attribute("alt", re.compile("^b.png"))
    assert page.input_value("#file") == ""
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Change photo").click()
    chooser.value.set_files(photo)
    expect(page.locator("#picture")).to_have_attribute("src", first)
    expect(page.locator("#answers li")).to_have_count(0)

    for size, reason in ((9, "not an image"), (30 * 2**20, "30 MB, and the limit is 25 MB")):
        (tmp_path / "notes.txt").write_bytes(bytes(size))
        assert select_photo(page, tmp_path / "notes.txt") == first
        expect(page.locator("#status")).to_contain_text(re.compile(f"^notes.txt was .*{reason}"))
    assert submit_question(page) == ""


def test_the_page_describes_its_model_and_its_api(tab, server, stored, photo):
    stored_run = stored("refined")
    reply = dataclasses.replace(stored_run.ask(photo, QUESTION), answer="garbage_bin")
    questions = [QUESTION, *(f"what is the master category {index}?" for index in range(6))]
    about = {"description": "It knows <b>.", "limits": ["It cannot read."], "questions": questions}
    run = mock.Mock(look=stored_run.look, has_heatmap=False, folder=None, **about)
    run.name, run.ask.return_value = "refined", reply
    server.stop()
    server.start(run)
    tab.goto(server.address)
    expect(tab.locator("#about")).to_contain_text(re.compile(r"It knows <b>\.\s*It cannot read\."))
    select_photo(tab, photo)
    for question in questions:
        expect(tab.get_by_role("button", name=question)).to_be_in_viewport(ratio=0.99)
    tab.get_by_role("button", name=QUESTION).dblclick()
    expect(tab.locator("#answers b")).to_have_text("garbage bin")
    tab.get_by_text("Use it from a program").click()
    expect(tab.get_by_role("heading", name="POST /ask")).to_be_visible()


def test_the_report_leads_to_the_worst_answers(tab, stored, shapes, tmp_path):
    runs, rows = [stored("question-only"), stored("refined")], shapes["test"]
    tab.goto(kraino.report(runs, tmp_path / "r.html", data=shapes).as_uri())
    expect(tab.locator("#run")).to_have_value("refined")
    scores = [float(score) for score in tab.locator("#subsets td:nth-child(3) b").all_inner_texts()]
    assert scores == sorted(scores)
    assert tab.evaluate(
        "[...document.querySelectorAll('td')].every(c => c.getBoundingClientRect().right <= 390)"
    )

    worst = tab.locator("#subsets a").first.inner_text()
    tab.select_option("#subset", "All")
    tab.locator("#subsets a").first.click()
    for index, run in enumerate(runs):
        tab.select_option("#run", index=index)
        wrong = [
            (reply.confidence, example)
            for example, reply in zip(rows, run.predict(rows), strict=True)
            if reply.answer != example.answer and example.question == worst
        ]
        expected = [example.image for _, example in sorted(wrong, key=lambda pair: -pair[0])]
        sources = tab.locator("#gallery small").all_inner_texts()
        assert [source.split(",")[0] for source in sources] == expected
    assert tab.locator("#gallery img").first.evaluate("img => img.decode().then(() => img.width)")

    thumbnail, enlarged = tab.locator("#gallery img").first, tab.locator("#enlarged img")
    tab.locator("#gallery button").first.press("Enter")
    expect(enlarged).to_have_attribute("src", thumbnail.get_attribute("src"))
    assert enlarged.bounding_box()["width"] > 1.8 * thumbnail.bounding_box()["width"]
    tab.get_by_role("button", name="Close").click()
    expect(enlarged).to_be_hidden()

    (confusion := tab.locator("#confusions button").first).click()
    truth, predicted, count = re.match(r"(.*) → (.*) \((\d+)\)", confusion.inner_text()).groups()
    assert tab.locator("#gallery b").all_inner_texts() == [predicted, truth] * int(count)
    tab.get_by_role("button", name="Right (").click()
    expect(tab.locator("#gallery .wrong")).to_have_count(0)

    tab.fill("#wanted", "1")
    expect(tab.locator(".advice output").first).to_contain_text("1% needs no threshold")


def test_the_report_renders_user_text_literally(tab, stored, shapes, tmp_path):
    text = "'\"></script><img src=x onerror=fail()>"
    rows = shapes["test"].with_examples(
        dataclasses.replace(e, image=text, question=text, answers=(text,), question_type=text)
        for e in shapes["test"][:6]
    )
    tab.goto(kraino.report(stored("refined"), tmp_path / "r.html", data=rows).as_uri())
    assert tab.locator("#gallery figure").first.inner_text().count(text) == 3
    expect(tab.locator("#subsets a")).to_have_text(text)
    expect(tab.locator("img[src=x]")).to_have_count(0)
