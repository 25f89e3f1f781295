"""Builds that go on without their caller."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from . import _codec, models, params
from ._collections import Collection
from ._content import Content, Upload
from ._http import Request, route


def recipe_body(recipe: params.RecipeOptions, needs_microvm: bool) -> dict[str, Any]:
    body = _codec.options(params.RecipeOptions, recipe)
    if "files" in body:
        body["files"] = [_codec.fields(**file) for file in body["files"]]  # from_ is from
    if needs_microvm:
        body["isolation"] = "microvm"
    return body


class AsyncBuilds(Collection):
    """Background builds of templates, for an admin."""

    async def upload(self, name: str, tar: Content) -> None:
        """Sends a tar, packed or not. In a build that names it, it is the folder of that name in the context."""
        headers = {"Content-Type": "application/x-tar"}
        await self._gateway.send(Request("PUT", route("uploads", name), headers=headers, upload=Upload(tar)))

    async def create(self, template: str, *, tags: Sequence[str] | None = None) -> models.Build:
        """Makes a build, which waits to be started."""
        request = Request("POST", route("builds"), body=_codec.fields(template=template, tags=tags), once=True)
        return await self._gateway.fetch(models.Build, request)

    async def start(
        self,
        id: str,
        *,
        uploads: Sequence[str] | None = None,
        isolation: models.Isolation | None = None,
        needs_microvm: bool = False,
        credentials: params.RegistryCredentials | None = None,
        secrets: Mapping[str, str] | None = None,
        no_cache: bool = False,
        **recipe: Unpack[params.RecipeOptions],
    ) -> models.Build:
        """Returns once a host has taken the build. The arguments are as in templates.build."""
        body = recipe_body(recipe, needs_microvm)
        body |= _codec.fields(uploads=uploads, credentials=credentials, secrets=secrets, no_cache=no_cache or None)
        request = Request("POST", route("builds", id, "start"), {"isolation": isolation}, body=body, once=True)
        return await self._gateway.fetch(models.Build, request)

    async def get(self, id: str, *, offset: int | None = None) -> models.BuildLog:
        """Returns a build, and a part of its log that follows offset entries."""
        return await self._gateway.fetch(models.BuildLog, Request("GET", route("builds", id), {"offset": offset}))

    async def list(self) -> Sequence[models.Build]:
        """Returns the tenant's, newest first."""
        return (await self._gateway.fetch(models.BuildList, Request("GET", route("builds")))).builds

    async def delete(self, id: str) -> None:
        """Stops a build if it runs, and forgets it."""
        await self._gateway.send(Request("DELETE", route("builds", id), once=True))
