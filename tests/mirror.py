"""A loopback download server that can truncate responses and ignore Range headers."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.content
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        server.range_starts.append(start)
        start *= server.supports_ranges
        if not self.path.startswith("/file") or start >= len(content):
            self.send_error(416 if start else 404)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        self.wfile.write(content[start : server.truncate_offset])

    def log_message(self, *_):
        pass


@contextmanager
def serve_download(content):
    with HTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        server.content, server.range_starts = content, []
        server.supports_ranges, server.truncate_offset = True, None
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
