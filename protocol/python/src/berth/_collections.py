"""Snapshots, volumes, tenants and hosts."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

from typing_extensions import Unpack

from . import _codec, models, params
from ._content import Content, Upload
from ._http import Gateway, Request, keyed, route


class Collection:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway


class AsyncSnapshots(Collection):
    """Named instants of sessions. A session's snapshot method makes one."""

    async def list(self, *, session: str | None = None) -> AsyncIterator[models.Snapshot]:
        """Yields all of them, or those of one session, in order of name."""
        request = Request("GET", route("snapshots"), {"session": session})
        async for page in self._gateway.pages(models.SnapshotList, request):
            for snapshot in page.snapshots:
                yield snapshot

    async def get(self, name: str) -> models.Snapshot:
        return await self._gateway.fetch(models.Snapshot, Request("GET", route("snapshots", name)))

    async def delete(self, name: str) -> None:
        """Sessions that came from it go on. It is never retried."""
        await self._gateway.send(Request("DELETE", route("snapshots", name), once=True))


class AsyncVolumes(Collection):
    """Disks that outlive sessions."""

    async def create(
        self, name: str, *, size_mib: int | None = None, shared: bool = False, tar: Content | None = None
    ) -> models.Volume:
        """Makes a volume: empty, or with what is in a tar, gzipped or not."""
        settings = _codec.fields(size_mib=size_mib, shared=shared)
        if tar is None:
            request = Request("POST", route("volumes"), headers=keyed(), body={"name": name, **settings})
        else:
            headers = {"Content-Type": "application/x-tar"}
            request = Request("PUT", route("volumes", name), settings, headers, upload=Upload(tar))
        return await self._gateway.fetch(models.Volume, request)

    async def list(self) -> Sequence[models.Volume]:
        return (await self._gateway.fetch(models.VolumeList, Request("GET", route("volumes")))).volumes

    async def get(self, name: str) -> models.Volume:
        return await self._gateway.fetch(models.Volume, Request("GET", route("volumes", name)))

    async def delete(self, name: str) -> None:
        """It is never retried, because a second try might find a new volume of that name."""
        await self._gateway.send(Request("DELETE", route("volumes", name), once=True))


class AsyncTenants(Collection):
    """The settings of tenants, for an operator."""

    async def list(self) -> AsyncIterator[models.Tenant]:
        async for page in self._gateway.pages(models.TenantList, Request("GET", route("tenants"))):
            for tenant in page.tenants:
                yield tenant

    async def get(self, name: str) -> models.Tenant:
        return await self._gateway.fetch(models.Tenant, Request("GET", route("tenants", name)))

    async def set(self, name: str, **settings: Unpack[params.TenantOptions]) -> models.Tenant:
        """Replaces all of a tenant's settings."""
        body = _codec.options(params.TenantOptions, settings)
        return await self._gateway.fetch(models.Tenant, Request("PUT", route("tenants", name), body=body))

    async def delete(self, name: str) -> None:
        """Deletes a tenant and all its data. Its name cannot be used again."""
        await self._gateway.send(Request("DELETE", route("tenants", name)))


class AsyncHosts(Collection):
    """The live vmhosts, for an operator."""

    async def list(self) -> Sequence[models.Host]:
        return (await self._gateway.fetch(models.HostList, Request("GET", route("hosts")))).hosts

    async def drain(self, name: str) -> models.Host:
        """Has the host of this name or id store its sessions and take no more. It returns once that has begun."""
        return await self._gateway.fetch(models.Host, Request("POST", route("hosts", name, "drain")))
