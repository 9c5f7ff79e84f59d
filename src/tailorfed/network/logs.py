"""What a server says while it runs, on standard error: as text, or as one JSON object on each line."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

log = logging.getLogger("tailorfed")


class JsonFormatter(logging.Formatter):
    """Gives `time`, `level`, `event` and `message`, and then the fields of an `event`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": "message",
            "message": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def event(name: str, message: str, **fields: Any) -> None:
    """Logs what has happened. Only JSON logs have it, since the audit log and the console show it to people."""
    log.info("%s", message, extra={"fields": {"event": name, **fields}})


def log_as_json() -> Callable[[str], None]:
    """Makes every line JSON, libraries' errors and Python's warnings too. Returns a function that logs a line."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    return lambda line: log.info("%s", line)
