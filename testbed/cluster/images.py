"""Container images, built with buildah from Debian and conda-forge alone.

The base stands in for the Dockerfile's default, and the PostgreSQL image for the official one, so
that the same manifests run here and on a cluster with a registry.
"""

import importlib.metadata
import os
import ssl
import sys
from pathlib import Path

from testbed import tools
from testbed.cluster.kube import CommandFailed, run

BASE = "localhost/dbsched-rig-base:1"
PAUSE = "localhost/dbsched-rig-pause:1"
POSTGRES = "postgres:18"
DBSCHED = f"dbsched:{importlib.metadata.version('dbsched')}"

PACKAGES = ("buildah", "catatonit", "debian-archive-keyring", "mmdebstrap")
"""What the host needs to build them."""

_BASE_PACKAGES = "apt,libstdc++6,python3,python3-venv"
_RECIPES = Path(__file__).with_name("recipes")
_CHECKOUT = Path(__file__).parents[2]


def pause() -> Path:
    tools.apt(*PACKAGES)
    return _from_recipe("pause", PAUSE, "/usr/bin/catatonit")


def postgres() -> Path:
    """PostgreSQL with pgbench, psql and pgvector, and a shell for batch loads."""
    _ensure_base()
    return _from_recipe("postgres", POSTGRES, str(tools.postgres(18).parent))


def dbsched(archive: Path) -> Path:
    """Build the checkout's Dockerfile. Only the layers after a changed file are built again."""
    _ensure_base()
    # pip inside must trust whatever authority pip outside does.
    authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    trust = f"--volume={authorities}:/etc/ssl/certs/ca-certificates.crt:ro"
    _build(_CHECKOUT, DBSCHED, archive, "--layers", "--network=host", trust)
    return archive


def _from_recipe(name: str, image: str, payload: str) -> Path:
    """An archive of `recipes/NAME`, whose context also holds a copy of `payload`."""
    recipe = _RECIPES / name

    def build(folder: Path) -> None:
        run("cp", "-a", recipe, folder / "context")
        run("cp", "-aL" if os.path.isfile(payload) else "-a", payload, folder / "context/payload")
        _build(folder / "context", image, folder / "image.tar", f"--build-arg=ORIGIN={payload}")
        run("rm", "-r", folder / "context")

    version = tools.fingerprint(image, payload, *(f.read_text() for f in sorted(recipe.iterdir())))
    return tools.cached(f"image-{name}-{version}", build) / "image.tar"


def _ensure_base() -> None:
    def build(folder: Path) -> None:
        print("Building a Debian base image", file=sys.stderr)
        tools.apt(*PACKAGES)
        root = folder / "root.tar"
        run(
            *("unshare", "--mount", "mmdebstrap", "--variant=essential"),
            f"--include={_BASE_PACKAGES}",
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            "--dpkgopt=path-exclude=/usr/share/man/*",
            *("bookworm", root),
        )
        container = _buildah("from", "scratch").strip()
        _buildah("add", container, root, "/")
        _buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
        _buildah("commit", "--rm", container, BASE)
        root.unlink()

    tools.cached(f"image-base-{tools.fingerprint(_BASE_PACKAGES)}", build)


def _build(context: Path, image: str, archive: Path, *options: str) -> None:
    archive.unlink(missing_ok=True)
    with tools.locked("buildah"):
        _buildah(
            *("build", "--isolation=chroot", "--pull-never", "--format=docker", *options),
            *(f"--build-arg=BASE={BASE}", f"--tag={image}", context),
        )
        _buildah("push", image, f"docker-archive:{archive}:{image}")


def _buildah(*arguments: str | Path) -> str:
    tools.require_root("building images")
    store = tools.cache_dir() / "buildah"
    command = (
        *("unshare", "--mount", "buildah", "--storage-driver=overlay"),
        *(f"--root={store / 'root'}", f"--runroot={store / 'run'}", *arguments),
    )
    try:
        return run(*command)
    except CommandFailed as error:
        # buildah seals a copy of itself, which the kernel now and then refuses as busy.
        if "sealing memfd" not in str(error):
            raise
        return run(*command)
