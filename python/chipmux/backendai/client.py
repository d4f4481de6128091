"""Calls the chipmux command and reads its JSON."""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..command import executable

SCHEMA = 1

Json = dict[str, Any]


class ChipmuxError(Exception):
    """`code` is chipmux's own, or None if it gave no proper answer."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Client:
    timeout_seconds: float

    def call(self, command: str, *args: str, env: Mapping[str, str] | None = None) -> Json:
        name = f"`chipmux {command}`"
        try:
            ended = subprocess.run(
                [executable(), command, "--json", *args],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                cwd="/",
                env={**os.environ, **(env or {})},
                timeout=self.timeout_seconds,
            )
        except subprocess.TimeoutExpired:
            raise ChipmuxError(f"{name} took more than {self.timeout_seconds:g} s") from None
        except OSError as error:
            raise ChipmuxError(f"{name} cannot be started: {error}") from None

        try:
            answer: Json = json.loads(ended.stdout)
            schema = answer["schema"]
        except (ValueError, LookupError, TypeError):
            said = " ".join((ended.stderr or ended.stdout).split())[:500]
            message = f"{name} ended with status {ended.returncode} and no JSON: {said}"
            raise ChipmuxError(message) from None
        if schema != SCHEMA:
            raise ChipmuxError(f"{name} answers in schema {schema}, but this plugin reads {SCHEMA}")
        if refusal := answer.get("error"):
            raise ChipmuxError(f"{refusal['message']}. {refusal['fix']}", refusal["code"])
        return answer

    async def ask(self, command: str, *args: str) -> Json:
        """On a thread, because uvloop would stall for as long as it takes to fork the agent."""
        return await asyncio.to_thread(self.call, command, *args)
