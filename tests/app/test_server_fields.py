"""Every field of a request is either used or refused, as the OpenAPI document describes."""

import dataclasses

import pytest
from fastapi.testclient import TestClient

from kraino.app.server import api, service

QUESTIONS = ["what colour is the square?", "what shape is it?"]


@pytest.fixture(scope="module")
def client(stored):
    app = api.create_app(stored("refined"))
    return TestClient(app, base_url="http://127.0.0.1", raise_server_exceptions=False)


@pytest.fixture(scope="module")
def image(shapes):
    return shapes["test"][0].path.read_bytes()


@pytest.fixture(scope="module")
def questions_url(client, image):
    return f"/images/{client.post('/images', files={'image': image}).json()['image_id']}/questions"


def test_several_questions_get_their_replies_in_order(client, image, questions_url, stored):
    expected = [(r.question, r.answer) for r in stored("refined").ask(image, QUESTIONS)]
    for response in (
        client.post("/ask", files={"image": image}, data={"question": QUESTIONS}),
        client.post(questions_url, json={"question": QUESTIONS}),
    ):
        assert [(reply["question"], reply["answer"]) for reply in response.json()] == expected
    assert len(client.post(questions_url, json={"question": QUESTIONS[:1]}).json()) == 1


@pytest.mark.parametrize(
    ("field", "expected"),
    [("circle, square", ["circle", "square"]), (["circle", "red, blue"], ["circle", "red, blue"])],
)
def test_choices_restrict_the_answer(client, image, questions_url, field, expected):
    form = {"question": QUESTIONS[0], "choices": field}
    for response in (
        client.post("/ask", files={"image": image}, data=form),
        client.post(questions_url, json=form | {"choices": expected}),
    ):
        assert sorted(candidate["answer"] for candidate in response.json()["top"]) == expected


@pytest.mark.parametrize(
    ("url", "image_count", "form", "reason"),
    [
        ("/ask", 2, {"question": "what"}, "'image': Send this field once, not 2 times"),
        ("/images", 2, {}, "'image': Send this field once"),
        ("/images", 1, {"question": "what"}, "question: Extra inputs"),
        ("/ask", 1, {"question": "what", "top": [1, 2]}, "'top': Send this field once"),
        ("/ask", 1, {"question": "what", "choice": "red"}, "choice: Extra inputs"),
        ("/ask?top=1", 1, {"question": "what"}, "'top': Send this field in the body"),
        ("/ask", 1, {"question": ["what", ""]}, "question: String should have at least"),
        ("/ask", 1, {"question": ["what"] * 21}, "question: List should have at most 20"),
        ("/ask", 1, {"question": "what", "choices": '["a", "b"]'}, "repeat the field"),
        ("/ask", 1, {"question": "what", "choices": ["a", " "]}, "choices: String should"),
        ("/ask", 1, {"question": "what", "choices": "a," * 101}, "at most 100 items"),
    ],
)
def test_unusable_form_fields_are_refused(client, image, url, image_count, form, reason):
    response = client.post(url, files=[("image", image)] * image_count, data=form)
    assert response.status_code == 422
    assert reason in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('{"question": "what", "question": "who"}', "'question': Send this field once"),
        ('{"question": "what", "min_confidence": 0.5}', "min_confidence: Extra inputs"),
        ('{"question": "what", "choices": "a,b"}', "choices: Input should be a valid list"),
        ('{"question": []}', "question: List should have at least 1"),
        ('["what"]', "body: Input should be"),
        ("{", "JSON decode error"),
        ("", "body: Field required"),
    ],
)
def test_unusable_json_fields_are_refused(client, questions_url, body, reason):
    response = client.post(
        questions_url, content=body, headers={"content-type": "application/json"}
    )
    assert response.status_code == 422
    assert reason in response.json()["detail"]


def test_openapi_describes_the_errors_and_limits(client, image):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert schemas["Error"]["properties"]["detail"]["type"] == "string"
    assert "HTTPValidationError" not in schemas
    for path in ("/ask", "/images"):
        route = document["paths"][path]["post"]
        assert list(route["requestBody"]["content"]) == ["multipart/form-data"]
        assert "schemas/Error" in str(route["responses"]["422"])
    for name in ("AskForm", "Question"):
        assert "200 words" in schemas[name]["properties"]["question"]["description"]
    assert "200 words" in client.get("/docs").text
    for word_count, expected in ((200, 200), (201, 400)):
        response = client.post("/ask", files={"image": image}, data={"question": "a " * word_count})
        assert response.status_code == expected


def test_an_internal_error_has_a_detail(client, questions_url, monkeypatch):
    monkeypatch.setattr(service.InferenceService, "ask", None)
    response = client.post(questions_url, json={"question": "what"})
    assert (response.status_code, response.json()) == (500, {"detail": api.ERRORS[500]})


@pytest.mark.parametrize("question_count", [2, 12])
def test_model_lists_a_tables_few_questions(shapes, train_small, question_count):
    questions = [f"Is there a shape {index}?" for index in range(question_count)]
    rows = shapes["train"].with_examples(
        dataclasses.replace(example, question=questions[index % question_count])
        for index, example in enumerate(shapes["train"][:120])
    )
    run = train_small(rows, "probe")
    client = TestClient(api.create_app(run), base_url="http://127.0.0.1")
    listed = client.get("/model").json()["questions"]
    assert {text.lower().rstrip("?") for text in listed} == {q.lower()[:-1] for q in questions}
    assert len(listed) == question_count
    assert set(listed[:10]) <= set(questions)
