"""A model that is a program: it reads the prompt on stdin and writes its reply on stdout. No shell is involved."""

import shlex
import shutil
import subprocess
from dataclasses import replace
from typing import Any

from ...archive import Call
from ...conf import LlmConfig, RunError, UsageError
from ...evaluators.isolation.process_group import ProcessGroup
from .models import Conversation, Model, Outage, tokens_in, without_secrets

ATTEMPTS = 3


class Command(Model):
    def __init__(self, config: LlmConfig) -> None:
        command = config.command or ""
        if without_secrets(command) != command:
            raise UsageError("llm.command is saved with the run, so it may hold no key. It can read the environment.")
        try:
            self._arguments = [command] if shutil.which(command) else shlex.split(command)  # A path may hold spaces.
        except ValueError as error:
            raise UsageError(f"llm.command cannot be split into words: {error}.") from None
        if not self._arguments or not shutil.which(self._arguments[0]):
            raise UsageError(f"llm.command names no program that can be run: {command}")
        super().__init__("command", config, None, None)
        self._running: set[ProcessGroup] = set()

    def _attempt(self, call: Call, conversation: Conversation | None) -> Call:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with ProcessGroup() as group:
            try:
                process = subprocess.Popen(
                    self._arguments, **pipes, encoding="utf-8", errors="replace", process_group=group.id
                )
            except OSError as error:
                raise RunError(f"it cannot be started: {error.strerror}.") from None
            self._running.add(group)
            with process:
                try:
                    reply, said = process.communicate(call.prompt, self._config.timeout)
                except subprocess.TimeoutExpired:
                    group.kill()
                    cause = f"no reply within llm.timeout, {self._config.timeout:g} s."
                    raise Outage(cause, attempts=ATTEMPTS) from None
                finally:
                    self._running.discard(group)
        if process.returncode:
            raise Outage(f"it ended with status {process.returncode}. {said.strip()[-600:]}", attempts=ATTEMPTS)
        tokens = tokens_in(call.prompt), tokens_in(reply)
        return replace(call, reply=reply, prompt_tokens=tokens[0], reply_tokens=tokens[1], usd=self.cost(*tokens))

    def close(self) -> None:
        super().close()
        for group in list(self._running):
            group.kill()
