"""An OpenAI-compatible server on loopback, which answers from a script."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Failure:
    status: int
    message: str = "failed"
    headers: dict = field(default_factory=dict)


class FakeLlm:
    """Each entry of `script` is a reply's text, a whole message, a Failure, or a function from the request to one.

    The last entry is repeated for ever.
    """

    def __init__(self, *script):
        self.script, self.requests, self.keys = list(script), [], []
        self._lock = threading.Lock()
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, headers, body = fake._answer(request, self.headers["Authorization"])
                self.send_response(status)
                for name, value in {"Content-Type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def prompts(self):
        return ["\n".join(message["content"] for message in request["messages"]) for request in self.requests]

    def _answer(self, request, key):
        with self._lock:
            self.requests.append(request)
            self.keys.append(key)
            entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        entry = entry(request) if callable(entry) else entry
        if isinstance(entry, Failure):
            return entry.status, entry.headers, {"error": {"message": entry.message}}
        message = dict(entry) if isinstance(entry, dict) else {"content": entry}
        choice = {
            "index": 0,
            "finish_reason": message.pop("finish_reason", "stop"),
            "message": {"role": "assistant", **message},
        }
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        return (
            200,
            {},
            {"id": "1", "object": "chat.completion", "model": request["model"], "choices": [choice], "usage": usage},
        )
