import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from voxfactor.errors import DataError, SettingsError
from voxfactor.neural import fetch_graph

HUB_FILES = {  # URL path: commit hash and content
    "/owner/repo/resolve/main/onnx/CAM%2B%2B.onnx": ("a" * 40, b"latest"),
    "/owner/repo/resolve/v1/onnx/CAM%2B%2B.onnx": ("b" * 40, b"tagged"),
}


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        commit_hash, content = HUB_FILES.get(self.path, (None, b""))
        if self.server.is_blocked:
            self.send_response(403)
        elif commit_hash is None:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit_hash)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


@pytest.fixture
def hub_server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.is_blocked = False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def test_local_file_has_sha256_and_no_revision(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"abc")
    graph = fetch_graph(tmp_path / "model.onnx")
    assert (graph.content.tobytes(), graph.revision) == (b"abc", None)
    assert graph.sha256 == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


@pytest.mark.parametrize("name", ["missing.onnx", "."])
def test_unreadable_path_is_rejected(expect_error, tmp_path, name):
    with expect_error(DataError, "unreadable_network", str(tmp_path)):
        fetch_graph(tmp_path / name)


@pytest.mark.parametrize(("suffix", "revision", "content"), [("", "a" * 40, b"latest"), ("@v1", "b" * 40, b"tagged")])
def test_hub_name_resolves_to_content_and_commit(hub_server, suffix, revision, content):
    graph = fetch_graph(f"hf://owner/repo{suffix}/onnx/CAM++.onnx")
    assert (graph.content.tobytes(), graph.revision) == (content, revision)


@pytest.mark.parametrize("name", ["hf://owner/repo", "hf://owner/repo/../model.onnx", "hf://owner/re po/model.onnx"])
def test_malformed_hub_name_is_rejected(expect_error, hub_server, name):
    with expect_error(SettingsError, "invalid_hub_name", name):
        fetch_graph(name)


def test_missing_hub_file_is_reported(expect_error, hub_server):
    with expect_error(DataError, "hub_file_not_found", "404"):
        fetch_graph("hf://owner/repo/missing.onnx")


def test_blocked_hub_serves_only_cached_files(expect_error, hub_server):
    fetch_graph("hf://owner/repo/onnx/CAM++.onnx")
    hub_server.is_blocked = True
    assert fetch_graph("hf://owner/repo/onnx/CAM++.onnx").revision == "a" * 40
    with expect_error(DataError, "hub_unreachable", "403"):
        fetch_graph("hf://owner/repo@v1/onnx/CAM++.onnx")


def test_offline_mode_is_reported(expect_error, hub_server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with expect_error(DataError, "hub_unreachable", "use its path"):
        fetch_graph("hf://owner/repo/onnx/CAM++.onnx")
