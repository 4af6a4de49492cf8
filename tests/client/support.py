import json
import socket
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from standardwebhooks import Webhook

from layby_client import Event, Ref, new_secret

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "client" / "examples"
SECRET = new_secret()
ORDER = Ref("order", "o-1")


def events(*versions, ref=ORDER):
    return [Event(ref, f"{ref.id} v{version}", version=version) for version in versions]


def signed(body, *secrets, age=0):
    """Signed by the reference library, not by our own code."""
    id, sent = uuid.uuid4().hex, datetime.now(UTC) - timedelta(seconds=age)
    signatures = [Webhook(secret).sign(id, sent, body) for secret in secrets or [SECRET]]
    return body, {
        "Webhook-Id": id,
        "Webhook-Timestamp": str(int(sent.timestamp())),
        "Webhook-Signature": " ".join(signatures),
    }


def callback_body(first=1, last=3, seconds=20, skew=0, **fields):
    now = datetime.now(UTC) + timedelta(seconds=skew)
    data = {
        "entry_id": "e-1",
        "subscription": "billing",
        "ref": {"context": "default", "aggregate": "order", "tenant": "default", "id": "o-1"},
        "partition": 0,
        "from_version": first,
        "from_position": None,
        "through_version": last,
        "through_position": None,
        "retries": 1,
        "retry_id": "r-1",
        "attempt": 0,
        "deadline": (now + timedelta(seconds=seconds)).isoformat(),
        "metadata": {},
        "added_later": True,
    }
    return json.dumps({"type": "layby.retry", "timestamp": now.isoformat(), "data": data | fields}).encode()


def callback(*args, **fields):
    """(body, headers)"""
    return signed(callback_body(*args, **fields))


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
