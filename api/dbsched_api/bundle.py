"""A trained model as one file: a zip archive of a manifest and the members that it vouches for.

Nothing in a bundle is a pickle, and nothing is unpacked to disk. A bundle is known by its digest.
"""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import zip_longest

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

FORMAT = 1
MAX_BYTES = 1 << 20
"""What a ConfigMap can hold."""
MAX_UNPACKED_BYTES = 16 << 20
MAX_MANIFEST_BYTES = 256 << 10
"""Parsed, JSON can take thirty times its size."""

MANIFEST = "manifest.json"
POLICY = "policy.onnx"
WEIGHTS = "weights.npz"
"""Every network's parameters, critics included, so that training can go on. Agents ignore it."""

EARLIER_BUILTINS = {"sha256:44fb4bb4b1d7bf7d346205b5355e6075b38e8493dc3c3833c490b8b41089f21c"}
"""The `hdrl` of each release that had other features. Stored revisions still name them."""

FeatureSchema = Mapping[str, Sequence[str]]
"""The names of the columns of each of a model's inputs and outputs, in order."""


class BundleError(ValueError):
    """A bundle cannot be used. The message names the cause."""


class OtherFeatures(BundleError):
    """A whole bundle, which only another release can run."""


class Manifest(BaseModel):
    """What a model expects, and where it came from."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: int = FORMAT
    features: dict[str, tuple[str, ...]]
    checksums: dict[str, str] = Field(default_factory=dict)
    """The digest of every other member. `pack` fills these in."""
    uncertainty_threshold: float = Field(gt=0)
    """Above this disagreement of its ensemble, the model is set aside for `rules`."""
    seed: int
    commit: str | None = None
    """Of the checkout that trained it; None for an installed release."""
    parent: str | None = None
    """The digest of the bundle that it was adapted from."""
    device: str | None = None
    """What the learner ran on: cpu or cuda. Only on a CPU does a seed repeat a run exactly."""
    configuration: dict[str, JsonValue] = Field(default_factory=dict)
    scores: dict[str, float] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Bundle:
    """A bundle whose members match their checksums."""

    digest: str
    manifest: Manifest
    members: Mapping[str, bytes]

    def require_features(self, features: FeatureSchema) -> None:
        """Refuse a bundle made for other features, naming the first that differs."""
        for table in sorted({*features, *self.manifest.features}):
            columns = zip_longest(self.manifest.features.get(table, ()), features.get(table, ()))
            for position, (theirs, ours) in enumerate(columns):
                if theirs != ours:
                    raise OtherFeatures(
                        f"the bundle was made for other features ({table}[{position}] is "
                        f"{theirs!r:.60} there and {ours!r} here). Make a new one with this "
                        "release: run dbsched adapt again on the same traces, without --model"
                    )


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def builtin() -> bytes:
    """The `hdrl` bundle of this release."""
    return resources.files(__package__).joinpath("hdrl.bundle").read_bytes()


@cache
def builtin_digest() -> str:
    return digest_of(builtin())


def check(data: bytes) -> Bundle:
    """Unpack a bundle that this release can run, as far as can be told without running it."""
    bundle = unpack(data)
    bundle.require_features(unpack(builtin()).manifest.features)
    return bundle


def pack(manifest: Manifest, members: Mapping[str, bytes]) -> bytes:
    """Make a bundle. The same contents give the same bytes, and so the same digest."""
    checksums = {name: digest_of(content) for name, content in sorted(members.items())}
    text = manifest.model_copy(update={"checksums": checksums}).model_dump_json(indent=1)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in [(MANIFEST, text.encode()), *sorted(members.items())]:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unpack(data: bytes) -> Bundle:
    """Read a bundle, or raise `BundleError`."""
    if len(data) > MAX_BYTES:
        raise BundleError(f"the bundle is too large: the limit is {MAX_BYTES} bytes")
    members = _members(data)
    for name in (MANIFEST, POLICY):
        if name not in members:
            raise BundleError(f"the bundle is corrupt: it has no {name}")
    manifest = _manifest(members.pop(MANIFEST))
    for name in sorted({*members, *manifest.checksums}):
        if name not in members:
            raise BundleError(f"the bundle is corrupt: it has no {name}")
        if manifest.checksums.get(name) != digest_of(members[name]):
            raise BundleError(f"the bundle is corrupt: {name} does not match its checksum")
    return Bundle(digest_of(data), manifest, members)


def _members(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = archive.infolist()
            # zipfile bounds the output of deflate as it reads, but not that of bzip2 or LZMA.
            if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in entries):
                raise zipfile.BadZipFile("its members must be stored or deflated")
            if sum(entry.file_size for entry in entries) <= MAX_UNPACKED_BYTES:
                return {
                    entry.filename: archive.open(entry).read(entry.file_size + 1)
                    for entry in entries
                }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BundleError(f"the bundle is corrupt: {error}") from error
    raise BundleError(f"the bundle is too large: it unpacks to over {MAX_UNPACKED_BYTES} bytes")


def _manifest(text: bytes) -> Manifest:
    if len(text) > MAX_MANIFEST_BYTES:
        raise BundleError(f"the bundle is too large: {MANIFEST} is over {MAX_MANIFEST_BYTES} bytes")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BundleError(f"the bundle is corrupt: {MANIFEST} is not JSON: {error}") from error
    # The version comes first, because another format may have other fields.
    if (found := fields.get("format") if isinstance(fields, dict) else None) != FORMAT:
        raise BundleError(f"the bundle has format {found!r}; this release reads format {FORMAT}")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise BundleError(f"the bundle is corrupt: {MANIFEST}: {field}: {first['msg']}") from error
