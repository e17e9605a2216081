"""S3 and Google Cloud Storage servers on the loopback address. Nothing else is reached."""

import logging
import subprocess
import sys
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from pyarrow import fs

from gpucf.io.stores import buckets
from tests.conftest import KEY


@dataclass
class Traffic:
    """What the S3 server was asked, and which requests it is to refuse."""

    sent: int = 0  # bytes of objects
    refuses: list = field(default_factory=list)  # tests of a method, a path and a query

    def around(self, app):
        def serve(request, start_response):
            asked = [request[name] for name in ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING")]
            if any(refuses(*asked) for refuses in list(self.refuses)):
                request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
                start_response("403 Forbidden", [("Content-Type", "application/xml")])
                words = f"<Code>AccessDenied</Code><Message>Not for {KEY}</Message>"
                return [] if asked[0] == "HEAD" else [f"<Error>{words}</Error>".encode()]
            with lock:
                body = b"".join(app(request, start_response))
                self.sent += len(body) * ("HTTP_RANGE" in request)
            return [body]

        lock = threading.Lock()  # the server's own tables are not safe for threads
        return serve


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    traffic = Traffic()
    server = make_server("127.0.0.1", 0, traffic.around(create_backend_app("s3")), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}", traffic
    server.shutdown()


@dataclass
class Bucket:
    url: str
    name: str
    files: fs.FileSystem

    def __truediv__(self, key):
        return f"{self.url}/{key}"

    def put(self, key, content):
        with self.files.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
            stream.write(content if isinstance(content, bytes) else content.encode())
        return self / key

    def get(self, key):
        with self.files.open_input_file(f"{self.name}/{key}") as file:
            return file.read()

    def keys(self):
        infos = self.files.get_file_info(fs.FileSelector(self.name, recursive=True))
        return sorted(info.path.partition("/")[2] for info in infos if info.is_file)


@pytest.fixture
def traffic(s3_server):
    yield s3_server[1]
    s3_server[1].refuses.clear()


@pytest.fixture
def s3(s3_server, only_loopback, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server[0])
    name = uuid.uuid4().hex
    files, _ = fs.FileSystem.from_uri(f"s3://{name}?allow_bucket_creation=true")
    files.create_dir(name)
    return Bucket(f"s3://{name}", name, files)


@pytest.fixture(scope="session")
def gs_server():
    """In a process of its own, since Arrow holds the GIL during some of its requests."""
    script = Path(__file__).with_name("gs_server.py")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture
def gs(gs_server, only_loopback, monkeypatch):
    monkeypatch.setenv("CLOUD_STORAGE_EMULATOR_ENDPOINT", gs_server)
    monkeypatch.setattr(buckets, "RETRY_SECONDS", 2)
    name = uuid.uuid4().hex
    url = f"gs://anonymous@{name}"
    files, _ = fs.FileSystem.from_uri(f"{url}?retry_limit_seconds=2&project_id=test")
    files.create_dir(name)
    return Bucket(url, name, files)


@pytest.fixture(params=["s3", "gs"])
def bucket(request):
    return request.getfixturevalue(request.param)
