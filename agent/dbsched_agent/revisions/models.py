"""Loads the models that the revisions name, beside the loop, and keeps them."""

import asyncio
import logging
from collections.abc import Collection
from typing import NamedTuple

from dbsched_agent.inputs.source import Source, Unavailable
from dbsched_agent.result import NO_MODEL
from dbsched_api import bundle
from dbsched_control.model.observation import Model
from dbsched_control.model.onnx import NotTried, load

log = logging.getLogger(__name__)

RETRY_S = 10.0
LONGEST_RETRY_S = 300.0


class Loaded(NamedTuple):
    """A model, or None for `rules`."""

    digest: str | None
    model: Model | None

    @property
    def name(self) -> str:
        return self.digest or NO_MODEL


class Pending(NamedTuple):
    delay: str | None = None
    """Why an attempt failed, if one has."""


class Refused(NamedTuple):
    cause: str


class Outdated(NamedTuple):
    """It was made for another release's features, so `rules` stands for it."""

    reason: str
    cause: str


State = Loaded | Pending | Refused | Outdated
RULES = Loaded(None, None)
_REPLACED = Outdated(
    "BuiltinReplaced",
    "it is the built-in model of an earlier release. With model.builtin: hdrl, this release's "
    "takes over when its rollout has passed",
)


class Models:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._states: dict[str, State] = {}
        self._loading: dict[str, asyncio.Task[None]] = {}

    def want(self, digests: Collection[str]) -> None:
        """Begin to load those that are new, and forget all others."""
        for digest in self._states.keys() - digests:
            del self._states[digest]
            self._loading.pop(digest).cancel()
        for digest in digests:
            if digest not in self._states:
                self._states[digest] = Pending()
                self._loading[digest] = asyncio.create_task(self._load(digest))

    def get(self, digest: str | None) -> State:
        return self._states[digest] if digest else RULES

    @property
    def busy(self) -> bool:
        """Whether any first attempt is still under way."""
        return Pending() in self._states.values()

    async def _load(self, digest: str) -> None:
        if digest in bundle.EARLIER_BUILTINS:
            # No agent kept a copy of its own built-in one, and the API server may be away.
            self._states[digest] = _REPLACED
            return
        try:
            model = await self._open(digest, await self._fetch(digest))
            self._states[digest] = Loaded(digest, model)
            log.info("loaded a model", extra={"model": digest})
        except bundle.OtherFeatures as error:
            self._states[digest] = Outdated("ModelOutdated", str(error))
        except bundle.BundleError as error:
            self._states[digest] = Refused(str(error))
        except Exception as error:
            log.exception("loading a model failed", extra={"model": digest})
            self._states[digest] = Refused(f"loading it failed: {error!r}")

    async def _open(self, digest: str, content: bytes) -> Model:
        """Keep trying while its process is lost, as to the OOM killer, but ever less often."""
        pause_s = RETRY_S
        while True:
            try:
                return await asyncio.to_thread(load, content, isolated=True)
            except NotTried as error:
                self._states[digest] = Pending(str(error))
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_RETRY_S)

    async def _fetch(self, digest: str) -> bytes:
        """Keep trying until the right bytes come: what is stored may yet be repaired."""
        content = bundle.builtin()
        while bundle.digest_of(content) != digest:
            if self._states[digest] != Pending():
                await asyncio.sleep(RETRY_S)
            try:
                content = await self._source.bundle(digest)
            except Unavailable as error:
                self._states[digest] = Pending(str(error))
                continue
            if (found := bundle.digest_of(content)) != digest:
                self._states[digest] = Refused(f"the bundle has the digest {found}, not {digest}")
        return content
