"""Serves an emulator of Google Cloud Storage on the loopback address, and prints its port."""

from functools import partial
from http.server import ThreadingHTTPServer

from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

if __name__ == "__main__":
    handler = partial(RequestHandler, Storage(use_memory_fs=True))
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    print(server.server_port, flush=True)
    server.serve_forever()
