"""Templates and their builds."""

from __future__ import annotations

import json
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress

from typing_extensions import Unpack

from . import _codec, models, params
from ._builds import recipe_body
from ._callback import Progress, call_back
from ._collections import Collection
from ._content import Content, Upload
from ._context import Folder
from ._http import MAX_ANSWER, Request, lines, route
from ._threads import in_thread
from .errors import TransportError, from_problem, refusal


async def _form(boundary: str, parts: Mapping[str, Content | None]) -> AsyncIterator[bytes]:
    for name, content in parts.items():
        if content is not None:
            yield f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()
            async for chunk in Upload(content).chunks():
                yield chunk
            yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()


def _versioned(method: str, name: str, version: int | None, shared: bool, *below: str) -> Request:
    if version is None and (both := re.fullmatch(r"(.+):([1-9][0-9]{0,8})", name)):
        name, version = both[1], int(both[2])
    query = {"version": version, "shared": shared}
    return Request(method, route("templates", name, *below), query, once=method != "GET")


class AsyncTemplates(Collection):
    """What sessions start from. With shared, a call means those that every tenant may use. Only reads are retried."""

    async def list(self, *, shared: bool = False) -> Sequence[models.Template]:
        """Returns the latest version of each, without its contents."""
        request = Request("GET", route("templates"), {"shared": shared})
        return (await self._gateway.fetch(models.TemplateList, request)).templates

    async def get(self, name: str, *, version: int | None = None, shared: bool = False) -> models.Template:
        """Returns a version, by default the latest, with its contents. The name may have the version, as in data:3."""
        request = _versioned("GET", name, version, shared)
        return await self._gateway.fetch(models.Template, request)

    async def delete(self, name: str, *, version: int | None = None, shared: bool = False) -> None:
        """Deletes a version, by default all. Its sessions go on working."""
        await self._gateway.send(_versioned("DELETE", name, version, shared))

    async def change_tags(
        self,
        name: str,
        *,
        set: Sequence[str] | None = None,
        remove: Sequence[str] | None = None,
        version: int | None = None,
        shared: bool = False,
    ) -> models.Template:
        """Removes some tags, and points others at a version, by default the latest."""
        request = _versioned("PATCH", name, version, shared, "tags")
        request.body = _codec.fields(set=set, remove=remove)
        return await self._gateway.fetch(models.Template, request)

    async def build(
        self,
        name: str,
        *,
        shared: bool = False,
        isolation: models.Isolation | None = None,
        needs_microvm: bool = False,
        credentials: params.RegistryCredentials | None = None,
        folder: str | os.PathLike[str] | None = None,
        context: Content | None = None,
        ignore: str | None = None,
        secrets: Mapping[str, str] | None = None,
        no_cache: bool = False,
        image_tar: Content | None = None,
        kernel: Content | None = None,
        progress: Progress | None = None,
        **recipe: Unpack[params.RecipeOptions],
    ) -> models.Template:
        """Builds the next version of a name. Progress is called with each step and its output.

        The folder, or the tar context, has the files to copy. With no other source, its Dockerfile is built.
        What its .dockerignore file lists is left out, or what the text ignore does. Secrets has values by id.
        The image_tar is an OCI layout or from docker save, for a recipe with neither from_ nor image.
        The kernel is a bzImage or a vmlinux. The isolation is that of the build: its sessions may have either.
        With needs_microvm, the recipe has isolation: microvm, which binds its sessions too.
        """
        body = recipe_body(recipe, needs_microvm)
        if folder is not None:
            if context is not None:
                raise TypeError("give a folder or a context, not both")
            has_source = any(body.get(key) for key in ("from", "image", "dockerfile"))
            listed = await in_thread(lambda: Folder(folder, ignore, not has_source))
            context, ignore = listed.tar, listed.ignore
        body |= _codec.fields(
            credentials=credentials, secrets=secrets, ignore=ignore or None, no_cache=no_cache or None
        )
        request = Request("PUT", route("templates", name), {"shared": shared, "isolation": isolation}, once=True)
        if image_tar is None and kernel is None and context is None:
            request.body = body
        else:
            boundary = _codec.random_name("berth-")
            request.headers["Content-Type"] = f"multipart/form-data; boundary={boundary}"
            parts = {"recipe": json.dumps(body), "kernel": kernel, "context": context, "image": image_tar}
            request.upload = Upload(_form(boundary, parts))
        return await self._built(request, progress)

    async def rebuild(
        self,
        name: str,
        *,
        shared: bool = False,
        isolation: models.Isolation | None = None,
        credentials: params.RegistryCredentials | None = None,
        secrets: Mapping[str, str] | None = None,
        progress: Progress | None = None,
    ) -> models.Template:
        """Builds the next version from the recipe of the latest, with security updates."""
        body = _codec.fields(credentials=credentials, secrets=secrets)
        query = {"shared": shared, "isolation": isolation}
        request = Request("POST", route("templates", name, "rebuild"), query, body=body, once=True)
        return await self._built(request, progress)

    async def _built(self, request: Request, progress: Progress | None) -> models.Template:
        response = await self._gateway.open(request)
        with suppress(TransportError):
            async with aclosing(lines(self._gateway.chunks(response), MAX_ANSWER)) as answer:
                async for line in answer:
                    event = _codec.parse(models.BuildEvent, line or b"{}")
                    if event.problem:
                        raise from_problem(event.problem)
                    if event.template:
                        return event.template
                    if progress and (event.step or event.output):
                        await call_back(progress, event)
        raise refusal(502, "interrupted", "the build's answer broke off, so it may or may not have made a version")
