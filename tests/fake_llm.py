"""An OpenAI-compatible server on loopback, which answers from a script."""

import contextlib
import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Failure:
    status: int
    message: str = "failed"
    headers: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)  # Beside the message.


@dataclass
class Events:
    """A streamed response, in any protocol."""

    events: object
    prefix: str = "data: "


def calling(*calls, **more):
    """A message that calls tools. Each is a name, or a name and its arguments."""

    def call(index, name, arguments=""):
        function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        return {"index": index, "id": uuid.uuid4().hex, "type": "function", "function": function}

    made = [call(i, *([given] if isinstance(given, str) else given)) for i, given in enumerate(calls)]
    return {"tool_calls": made, "finish_reason": "tool_calls"} | more


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "1", "object": "chat.completion.chunk", "model": "local", "choices": [choice]}


class FakeLlm:
    """Each entry of `script` is a text, a whole message, a Failure, Events, or a function from the request to one.

    The last entry is repeated for ever.
    """

    def __init__(self, *script, streams=True):
        self.script, self.requests, self.keys = list(script), [], []
        self._lock, self._streams = threading.Lock(), streams
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, headers, body = fake._answer(request, self.headers["Authorization"])
                self.send_response(status)
                kind = "text/event-stream" if isinstance(body, Events) else "application/json"
                for name, value in {"Content-Type": kind, **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if not isinstance(body, Events):
                    self.wfile.write(json.dumps(body).encode())
                    return
                with contextlib.suppress(ConnectionError):
                    for event in body.events:
                        self.wfile.write(f"{body.prefix}{json.dumps(event)}\n\n".encode())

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
        return [request["messages"][0]["content"] for request in self.requests]

    def _answer(self, request, key):
        with self._lock:
            self.requests.append(request)
            self.keys.append(key)
            entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        entry = entry(request) if callable(entry) else entry
        if isinstance(entry, Failure):
            return entry.status, entry.headers, {"error": {"message": entry.message, **entry.fields}}
        if isinstance(entry, Events):
            return 200, {}, entry
        message = dict(entry) if isinstance(entry, dict) else {"content": entry}
        choice = {
            "index": 0,
            "finish_reason": message.pop("finish_reason", "stop"),
            "message": {"role": "assistant", **message},
        }
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        usage["prompt_tokens_details"] = {"cached_tokens": 0 if request["model"].startswith("gpt") else 600}
        if self._streams and request.get("stream"):
            parts = [chunk({"role": "assistant", key: value}) for key, value in message.items()]
            parts += [chunk({}, choice["finish_reason"]), chunk({}) | {"choices": [], "usage": usage}]
            return 200, {}, Events(parts)
        return (
            200,
            {},
            {"id": "1", "object": "chat.completion", "model": request["model"], "choices": [choice], "usage": usage},
        )
