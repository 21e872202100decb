"""The wake queue, and the messages that the function sends itself through it."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from threading import Lock
from typing import Any, Literal

from botocore.config import Config
from pydantic import ConfigDict, Field

from dispatcher.aws_clients import default_client
from dispatcher.errors import DispatcherError
from dispatcher.model.base import Frozen

_CONFIG = Config(
    connect_timeout=2, read_timeout=5, retries={"mode": "standard", "total_max_attempts": 3}
)
_BATCH = 10
MAX_HOPS = 10


class Wake(Frozen):
    """Asks for a pass, and no more: losing one costs time, and repeating one costs a pass."""

    model_config = ConfigDict(extra="ignore")

    wake: Literal["news", "timer"]
    at: int = Field(ge=0, lt=2**40)
    """The epoch second before which the pass must not begin."""
    poll: str | None = None
    """A pool whose jobs are to be looked at."""


class QueuedWake(Wake):
    hops: int = Field(ge=1)
    """How many invocations led to it, each by way of the queue."""


class WakeQueue:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client: Any = None
        self._lock = Lock()
        self.hops = 0
        """Those of the invocation under way. A thread left from an earlier one adds to them too."""

    @property
    def is_at_hop_limit(self) -> bool:
        return self.hops >= MAX_HOPS

    def send(self, wakes: Sequence[Wake], now: datetime) -> None:
        """Each arrives within a second after its time. If this raises, some may not.

        None is sent at the limit of hops.
        """
        for start in range(0, len(wakes), _BATCH):
            if self.is_at_hop_limit:
                return
            batch = [
                {
                    "Id": str(number),
                    "MessageBody": self._body(wake),
                    "DelaySeconds": max(0, ceil(wake.at - now.timestamp())),
                }
                for number, wake in enumerate(wakes[start : start + _BATCH], start)
            ]
            reply = self._sqs().send_message_batch(QueueUrl=self._url, Entries=batch)
            if failed := reply.get("Failed"):
                raise DispatcherError(f"The wake queue refused a message: {failed[0]['Code']}.")

    def _body(self, wake: Wake) -> str:
        return QueuedWake(**dict(wake), hops=self.hops + 1).model_dump_json(exclude_none=True)

    def _sqs(self) -> Any:
        with self._lock:  # Made on first use, since an idle function sends nothing.
            self._client = self._client or default_client("sqs", _CONFIG)
            return self._client
