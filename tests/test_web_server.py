"""Runs the server of docs/web-server.md as written, on the loopback address."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.trained_models import trained

ROOT = Path(__file__).parent.parent


def test_the_server_answers_and_reloads_without_dropping_a_request(saved, tmp_path):
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/web-server.md").read_text(), re.S)
    (tmp_path / "serve.py").write_text(script)
    old, new = (trained(kind).recommend(42)[0].tolist() for kind in ("fpsgd", "als"))
    reloaded = threading.Event()

    def get(path="/?user=42"):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return json.load(reply)["items"] if reply.status == 200 else reply.status

    def keep_asking():
        while not reloaded.is_set():
            assert get() in (old, new)

    def reload():
        server.send_signal(signal.SIGHUP)
        return server.stdout.readline()

    with subprocess.Popen(
        [sys.executable, tmp_path / "serve.py", saved, "0"],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
    ) as server:
        try:
            port = int(server.stdout.readline().split()[-1])
            assert (get(), get("/")) == (old, 400)
            assert get("/?user=ann") == trained().recommend("ann")[0].tolist()
            saved.write_bytes(b"no model")
            assert reload().startswith("Kept the old model")
            trained("als").save(saved)
            with ThreadPoolExecutor(3) as pool:
                clients = [pool.submit(keep_asking) for _ in range(3)]
                try:
                    assert reload() == "Reloaded\n"
                finally:
                    reloaded.set()
                for client in clients:
                    client.result()
            assert get() == new != old
            server.terminate()
            assert server.wait(60) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
