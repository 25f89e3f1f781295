"""Berth's Python SDK: Linux machines that sleep in object storage.

    with berth.Client().create() as box:
        print(box.run("python3 -c 'print(6 * 7)'").stdout)

Each class has a twin for asyncio, such as AsyncClient.
"""

from . import models, params
from ._attachment import AsyncAttachment
from ._audit import AsyncEventStream
from ._blocking import (
    Attachment,
    Builds,
    Client,
    Contexts,
    EventStream,
    Files,
    Hosts,
    Port,
    Preview,
    Processes,
    Session,
    Snapshots,
    Socket,
    Templates,
    Tenants,
    Volumes,
    Watcher,
)
from ._builds import AsyncBuilds
from ._client import AsyncClient
from ._code import AsyncContexts, Execution
from ._collections import AsyncHosts, AsyncSnapshots, AsyncTenants, AsyncVolumes
from ._files import AsyncFiles, Versioned
from ._port import AsyncPort
from ._preview import AsyncPreview
from ._processes import AsyncProcesses
from ._session import AsyncSession
from ._socket import AsyncSocket
from ._templates import AsyncTemplates
from ._watch import AsyncWatcher
from .errors import (
    APIError,
    AuthenticationError,
    BerthError,
    ClosedError,
    CommandError,
    ConflictError,
    ForbiddenError,
    GoneError,
    IncompleteError,
    InvalidRequestError,
    NotFoundError,
    PlatformError,
    ProtocolError,
    QuotaError,
    TransportError,
    UnavailableError,
)
from .events import Event, Exit, Gap, Output, Position, Resized, Screen
from .results import CellResult, Table

__all__ = [
    "APIError", "AsyncAttachment", "AsyncBuilds", "AsyncClient", "AsyncContexts", "AsyncEventStream", "AsyncFiles",
    "AsyncHosts", "AsyncPort", "AsyncPreview", "AsyncProcesses", "AsyncSession", "AsyncSnapshots", "AsyncSocket",
    "AsyncTemplates", "AsyncTenants", "AsyncVolumes", "AsyncWatcher", "Attachment", "AuthenticationError", "BerthError",
    "Builds", "CellResult", "Client", "ClosedError", "CommandError", "ConflictError", "Contexts", "Event",
    "EventStream", "Execution", "Exit", "Files", "ForbiddenError", "Gap", "GoneError", "Hosts", "IncompleteError",
    "InvalidRequestError", "NotFoundError", "Output", "PlatformError", "Port", "Position", "Preview", "Processes",
    "ProtocolError", "QuotaError", "Resized", "Screen", "Session", "Snapshots", "Socket", "Table", "Templates",
    "Tenants", "TransportError", "UnavailableError", "Versioned", "Volumes", "Watcher", "models", "params",
]  # fmt: skip
