"""Typed events: their decoding, their lineage, and who gets them."""

from . import payloads as payloads
from ._build import DELTA as DELTA
from ._burst import WATCHED as WATCHED
from ._burst import Burst as Burst
from ._decode import EventReader as EventReader
from ._decode import Notification as Notification
from ._decode import local_event as local_event
from ._decode import read_data as read_data
from ._feed import BUDGET_BYTES as BUDGET_BYTES
from ._feed import Feed as Feed
from ._record import Record as Record
from ._redact import without_secrets as without_secrets
from ._router import Router as Router
from ._types import *  # noqa: F403
