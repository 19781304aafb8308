import concurrent.futures
import io
import subprocess
import sys
import threading
from unittest import mock

import httpx
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from kraino.app.server import api, guards, service, store


@pytest.fixture(scope="module")
def client(stored):
    with TestClient(api.create_app(stored("grounded")), base_url="http://127.0.0.1") as client:
        yield client


def upload_image(client, content):
    return client.post("/images", files={"image": ("a.png", content)})


def test_an_image_is_encoded_once_for_many_questions(client, stored, shapes, monkeypatch):
    run, rows = stored("grounded"), shapes["test"][:3]
    expected = [reply.answer for reply in run.predict(rows)]
    image_id = upload_image(client, rows[0].path.read_bytes()).json()["image_id"]
    monkeypatch.setattr(service, "load_image", None)
    assert upload_image(client, rows[0].path.read_bytes()).json()["image_id"] == image_id
    replies = [
        client.post(f"/images/{image_id}/questions", json={"question": e.question, "draw": True})
        for e in rows
    ]
    assert [reply.json()["answer"] for reply in replies] == expected
    assert replies[0].json()["picture"].startswith("data:image/jpeg")


def test_sixteen_clients_each_get_their_own_answer(client, stored, shapes):
    rows = shapes["test"]

    def post_question(example):
        files = {"image": example.path.read_bytes()}
        return client.post("/ask", files=files, data={"question": example.question}).json()

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(post_question, rows))
    expected = [reply.confidence for reply in stored("grounded").predict(rows)]
    assert [reply["confidence"] for reply in replies] == pytest.approx(expected, abs=3e-3)


def make_png(side):
    Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("image", "question", "status", "reason"),
    [
        (b"<html>", "what", 400, "not an image"),
        (make_png(9000), "what", 400, "more than 64,000,000 pixels"),
        (bytes(guards.MAX_UPLOAD_BYTES + 1), "what", 413, "larger than"),
        (make_png(8), "???", 400, "no words"),
        (make_png(8), "what " * 300, 422, "at most 1000"),
        (None, "what", 422, "image"),
    ],
    ids=["html", "pixels", "bytes", "wordless", "long", "a path"],
)
def test_bad_requests_get_a_reason(client, image, question, status, reason):
    fields = {"question": question} | ({} if image else {"image": "photo.jpg"})
    response = client.post("/ask", data=fields, files={"image": image} if image else None)
    assert response.status_code == status
    assert reason in response.json()["detail"]


@pytest.mark.parametrize("limit_name", ["MAX_IMAGES", "MAX_BYTES"])
def test_the_store_and_the_queue_are_bounded(stored, monkeypatch, limit_name):
    size = stored("refined").look(make_png(5)).nbytes
    monkeypatch.setattr(store, limit_name, 2 if limit_name == "MAX_IMAGES" else 3 * size)
    client = TestClient(api.create_app(stored("refined")), base_url="http://localhost")
    ids = [upload_image(client, make_png(side)).json()["image_id"] for side in (5, 6, 7)]
    responses = (
        client.post(f"/images/{image_id}/questions", json={"question": "what"}) for image_id in ids
    )
    assert [response.status_code for response in responses] == [404, 200, 200]
    monkeypatch.setattr(service, "MAX_PENDING_REQUESTS", 0)
    assert upload_image(client, make_png(8)).status_code == 429


def test_only_inference_runs_on_the_inference_thread(client, monkeypatch):
    threads = {}

    def record_thread(name, function):
        def wrapper(*arguments):
            threads[name] = threading.current_thread().name
            return function(*arguments)

        monkeypatch.setattr(service, name, wrapper)

    record_thread("load_image", service.load_image)
    record_thread("encode_data_url", service.encode_data_url)
    client.post("/ask", files={"image": make_png(33)}, data={"question": "what", "draw": True})
    assert len(threads) == 2
    assert not any(name.startswith("inference") for name in threads.values())


def test_health_openapi_and_unknown_hosts(client):
    assert client.get("/health").json() == {"status": "ok", "model": "grounded"}
    assert "/ask" in client.get("/openapi.json").json()["paths"]
    assert client.get("/health", headers={"host": "example.test"}).status_code == 400


@pytest.mark.parametrize(
    ("bind_address", "allowed", "accepted", "refused"),
    [
        ("127.0.0.1", [], ["LocalHost:80", "127.0.0.1"], ["a.test", "127.0.0.1.a.test", "[", ""]),
        ("127.0.0.2", [], ["127.0.0.2:80"], ["a.test"]),
        ("::1", [], ["[::1]:80", "[::1]", "localhost"], ["a.test"]),
        ("::1", ["A.test:443", "*.b.test"], ["a.test", "x.b.test:8", "[::1]"], ["xa.test"]),
        ("0.0.0.0", [], ["a.test"], []),
        ("0.0.0.0", ["a.test"], ["a.test", "localhost"], ["b.test"]),
    ],
)
def test_only_known_hosts_are_answered(stored, bind_address, allowed, accepted, refused):
    listener = mock.Mock(getsockname=lambda: (bind_address, 80))
    with mock.patch("uvicorn.Server") as server:
        api.serve_run(stored("question-only"), listener, allowed_hosts=allowed)
    client = TestClient(server.call_args.args[0].app)
    statuses = [client.get("/health", headers={"host": h}).status_code for h in accepted + refused]
    assert statuses == [200] * len(accepted) + [400] * len(refused)


@pytest.mark.slow
def test_the_command_serves_on_the_port_that_it_names(stored):
    command = [sys.executable, "-m", "kraino", "serve", stored("refined").folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving on"))
            address = line.split()[2].rstrip(";")
            assert address.startswith("http://127.0.0.1:")
            assert httpx.get(f"{address}/model", trust_env=False).json()["model"] == "refined"
        finally:
            server.terminate()
