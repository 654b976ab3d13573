"""Which of MLflow's errors pass by themselves, and how to quote one without credentials."""

import base64
import os
import re
from urllib.parse import quote, unquote

from zoo_core.errors import ZooError
from zoo_mlflow.stores import address, database_file, public_name

TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
BUSY_SECONDS = 15.0
UNREACHABLE_SECONDS = 3.0
MAX_QUOTE = 500


class Unavailable(Exception):
    """The store kept failing, so the next run would fare no better."""


def retry_seconds(error: Exception) -> float | None:
    """How long to keep trying, or None if the error is permanent.

    MLflow passes on only the text of most errors that it wraps.
    """
    text = str(error)
    if database_file():
        return BUSY_SECONDS if "database is locked" in text else None
    status = re.search(r"(\d{3}) (?:error responses|!= 200|Client Error|Server Error)", text)
    if status:
        return BUSY_SECONDS if int(status[1]) in TRANSIENT_STATUSES else None
    if hasattr(error, "json") and hasattr(error, "get_http_status_code"):  # The server's own reply.
        return BUSY_SECONDS if error.get_http_status_code() in TRANSIENT_STATUSES else None
    if "timed out" in text:
        return 0.0  # It has had its time.
    lost = r"NewConnectionError|NameResolution|Connection (aborted|broken)|Reset|OperationalError"
    return UNREACHABLE_SECONDS if re.search(lost, text) else None


def describe(error: BaseException) -> str:
    """One line for the user."""
    if isinstance(error, ZooError):
        return str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"Tracking cannot use {error.filename}: {error.strerror}."
    text = without_credentials(str(error) or type(error).__name__)
    # The request itself tells the user nothing.
    text = re.sub(r"(?s)\[SQL: .*|\(Background on this error.*", "", text)
    text = re.sub(
        r"HTTPS?Connection\w*\(host=.*?\): |Max retries exceeded with url: \S+ ", "", text
    )
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return f"MLflow at {public_name()} failed: {text[:MAX_QUOTE].rstrip('.')}."


def without_credentials(text: str) -> str:
    """Hide what the address and the environment hold, in the forms that an error may quote."""
    secrets = {
        value
        for name, value in os.environ.items()
        if re.search("PASSWORD|TOKEN|SECRET|_KEY", name) and (len(value) > 7 or "MLFLOW" in name)
    }
    logins = [
        ":".join(os.environ.get(f"MLFLOW_TRACKING_{n}", "") for n in ("USERNAME", "PASSWORD"))
    ]
    parts = {value for value in re.findall(r"[?&;#][^=&;]*=([^&;]*)", address()) if len(value) > 3}
    if login := re.match(r"(?s)(?:[\w+.-]+://)?(.*)@", "" if database_file() else address()):
        logins.append(unquote(login[1]))
        parts |= {login[1], *login[1].split(":", 1)}
        # A password with a slash or an @ makes a parser quote its pieces as host and path.
        parts |= set(re.findall(r"\w{3,}", f"{login[1]} {unquote(login[1])}"))
    secrets |= {form for part in parts for form in (part, unquote(part), quote(part, safe=""))}
    secrets |= {base64.b64encode(each.encode()).decode() for each in logins if each != ":"}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(secret) if len(secret) > 5 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text, flags=re.IGNORECASE)
    # A signed address for artifacts is a credential too.
    return re.sub(r"(?<=://)[^\s/]*@|\?[\w.-]+=[^\s'\"]*", "", text)
