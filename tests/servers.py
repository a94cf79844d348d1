"""A chat-completions server on loopback, which answers as a test tells it to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, *, model="served", usage=(10, 5), finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return {"model": model, "choices": [choice | {"finish_reason": finish}], "usage": counts}


def question(body):
    return body["messages"][-1]["content"]


class Server(ThreadingHTTPServer):
    """`answer(body)` gives text, a completion, or a status with a body and perhaps headers."""

    request_queue_size = 128

    def __init__(self, answer=question):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.bodies, self.headers = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # A client that has timed out is gone.


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        given = self.server.answer(body) if self.path == "/v1/chat/completions" else (404, "")
        given = completion(given) if isinstance(given, str) else given
        status, content, headers = (200, given, {}) if isinstance(given, dict) else (*given, {})[:3]
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in (headers | {"content-length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
