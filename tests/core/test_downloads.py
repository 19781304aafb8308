import contextlib
import hashlib
import http.server
import io
import random
import tarfile
import threading
import zipfile

import pytest

import kraino
from kraino import KrainoError
from kraino.core import downloads
from kraino.data import sources
from kraino.data.images import ImageFinder


def make_tar(*names):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.mode = 0o600
            archive.addfile(member)
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch, empty_home):
    """Mock every download host. A str body redirects; a response is truncated at `stop`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            mock_server.requests.append(name)
            if name not in mock_server.files:
                self.send_error(404)
                return
            body = mock_server.files[name]
            if isinstance(body, str):
                self.send_response(302)
                self.send_header("Location", body)
                self.end_headers()
                return
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if mock_server.ranges else 0
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.send_header("Content-Length", str(len(body) - start))
            self.end_headers()
            mock_server.starts.append(start)
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[start : mock_server.stop(start)])

        def log_message(self, *_):
            pass

    mock_server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    mock_server.requests, mock_server.starts = [], []
    mock_server.ranges, mock_server.stop = True, lambda start: None
    mock_server.files = {
        "qa.894.raw.train.txt": b"what is it in the image1 ?\nbed\n" * 6795,
        "qa.894.raw.test.txt": b"what is it in the image2 ?\nbed\n" * 5673,
        "nyu_depth_images.tar": make_tar(
            "nyu_depth_images/image1.png", "nyu_depth_images/image2.png"
        ),
    }
    for name in ("DAQUAR_URL", "COCO_URL", "VQA_URL", "GLOVE_URL"):
        monkeypatch.setattr(sources, name, f"http://127.0.0.1:{mock_server.server_port}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "_RETRY_DELAY_SECONDS", 0)
    threading.Thread(target=mock_server.serve_forever, args=(0.01,), daemon=True).start()
    yield mock_server
    mock_server.shutdown()
    mock_server.server_close()


def test_daquar_is_fetched_once(server, cli):
    assert cli("fetch", "daquar").returncode == 0
    data = kraino.load_dataset("daquar")
    assert (len(data["train"]), data["test"][0].path.name) == (6795, "image2.png")
    assert sorted(server.requests) == sorted(server.files)


@pytest.fixture
def glove(server, monkeypatch):
    """Publish 2 MB as GloVe, and return the path that it is fetched to."""
    server.files["glove.6B.zip"] = content = random.Random(0).randbytes(2**21)
    monkeypatch.setitem(sources.SHA256, "glove.6B.zip", hashlib.sha256(content).hexdigest())
    return sources.get_download_directory("glove") / "glove.6B.zip"


def test_a_download_survives_many_broken_connections(server, glove, cli):
    server.stop = lambda start: start + 2**18
    assert cli("fetch", "glove-6b").returncode == 0
    assert glove.read_bytes() == server.files[glove.name]


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_command_resumes_if_the_server_can(server, glove, cli, ranges):
    server.ranges, server.stop = ranges, lambda start: 2**20
    assert "again to resume" in cli("fetch", "glove-6b").stderr
    assert not glove.exists()
    server.stop = lambda start: None
    assert cli("fetch", "glove-6b").returncode == 0
    assert server.starts[-1] == (2**20 if ranges else 0)
    assert glove.read_bytes() == server.files[glove.name]
    assert list(glove.parent.iterdir()) == [glove]


def test_a_failed_download_leaves_nothing(server, cli):
    assert "404" in cli("fetch", "glove").stderr
    assert not list(sources.get_download_directory("glove").iterdir())


def test_only_the_data_remains_with_the_default_permissions(server, cli, tmp_path):
    (sources.get_download_directory("daquar") / ".partial-killed").mkdir(parents=True)
    cli("fetch", "daquar")
    (tmp_path / "reference").touch()
    paths = list(sources.get_download_directory("daquar").rglob("*"))
    assert len(paths) == 6  # Two question files, and two images two directories deep.
    modes = {path.stat().st_mode for path in paths if path.is_file()}
    assert modes == {(tmp_path / "reference").stat().st_mode}


@pytest.mark.parametrize("name", ["glove.6B.zip", "nyu_depth_images.tar", "qa.894.raw.test.txt"])
def test_a_manually_added_file_is_checked_and_kept(server, glove, cli, name):
    source, directory_name = ("glove-6b", "glove") if name == glove.name else ("daquar", "daquar")
    path = sources.get_download_directory(directory_name) / name
    path.parent.mkdir(parents=True)
    for content, status in ((b"<html>", 2), (server.files[name], 0)):
        path.write_bytes(content)
        result = cli("fetch", source)
        assert (result.returncode, str(path) in result.stderr) == (status, bool(status))
        assert path.read_bytes() == content
    assert name not in server.requests


@pytest.mark.parametrize("name", ["qa.894.raw.train.txt", "nyu_depth_images.tar"])
def test_an_error_page_is_never_kept(server, name):
    content, server.files[name] = server.files[name], b"<html>Please log in</html>"
    with pytest.raises(KrainoError, match="discarded"):
        kraino.load_dataset("daquar")
    server.files[name] = content
    assert len(kraino.load_dataset("daquar")["train"]) == 6795


def test_an_archive_cannot_write_outside_its_directory(server, empty_home):
    server.files["nyu_depth_images.tar"] = make_tar("../../escaped.txt")
    with pytest.raises(KrainoError, match="not a valid tar or zip archive"):
        kraino.load_dataset("daquar")
    assert not list(empty_home.rglob("escaped.txt"))


def test_a_wrong_checksum_is_rejected(server, cli, empty_home):
    server.files["glove.42B.300d.zip"] = b"something else"
    result = cli("fetch", "glove")
    assert (result.returncode, "SHA256" in result.stderr) == (2, True)
    assert not list(empty_home.rglob("*.zip*"))


@pytest.mark.parametrize(("name", "prefix"), [("vqa1", ""), ("vqa2", "v2_")])
def test_each_vqa_version_fetches_its_own_five_files(server, cli, monkeypatch, name, prefix):
    server.files = dict.fromkeys(sources.SHA256, b"zip")
    digest = hashlib.sha256(b"zip").hexdigest()
    monkeypatch.setattr(sources, "SHA256", dict.fromkeys(sources.SHA256, digest))
    assert cli("fetch", name).returncode == 0
    assert len(server.requests) == 5
    assert all(file.startswith("v2_") == bool(prefix) for file in server.requests)


def test_coco_is_unpacked_where_vqa_looks_for_it(server, cli):
    for number, part in enumerate(("train2014", "val2014", "test2015")):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(f"{part}/COCO_{part}_{number:012}.jpg", b"")
        server.files[f"{part}.zip"] = buffer.getvalue()
    assert cli("fetch", "coco").returncode == 0
    assert (
        ImageFinder(sources.get_download_directory("coco"))
        .find("1", "val")
        .name.startswith("COCO_val2014")
    )


def test_a_redirect_counts_only_if_it_leads_to_the_file(server, cli):
    name = "qa.894.raw.test.txt"
    server.files |= {"moved": server.files[name], "login": b"<html>Sign in</html>", name: "/login"}
    assert "discarded" in cli("fetch", "daquar").stderr
    server.files[name] = "/moved"
    assert len(kraino.load_dataset("daquar")["test"]) == 5673
