"""Gets manifests from files, folders and URLs, and caches them by their SHA-256."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from kdeploy import catalogue
from kdeploy.config import ClusterConfig, Problem
from kdeploy.config.addons import AddonSource
from kdeploy.desired.objects.parsing import parse, with_lines
from kdeploy.model.objects import Ref
from kdeploy.model.observed import Json
from kdeploy.support import parallel, text_files
from kdeploy.support.atomic import write_private
from kdeploy.support.errors import InputError, KdeployError, TransientError
from kdeploy.support.retry import retry

_SUFFIXES = (".yaml", ".yml", ".json")
_INLINE = "`addons`"
_TRIES = 3
_DOWNLOAD_SECONDS = 30


def needed(config: ClusterConfig) -> dict[str, bytes]:
    """Fetch the pinned manifests that a cluster needs, and return their contents by SHA-256."""
    releases = (source for name in ("metallb", "gateway_api") for source in _release_sources(config, name))
    sources = filter(None, (_network_source(config), *releases, *config.addons_include))
    return {s.sha256: _fetch(s.url, s.sha256) for s in sources if s.url and s.sha256}


def remember(content: bytes) -> None:
    """Put a manifest in the cache, so that a download that is pinned to its SHA-256 needs no network."""
    store(hashlib.sha256(content).hexdigest(), content)


def network_objects(config: ClusterConfig) -> list[Json]:
    """Load the network plugin's manifest. A plugin without one has no objects."""
    source = _network_source(config)
    try:
        return load(source) if source else []
    except KdeployError as error:
        if not config.network.manifest:
            error.remedy = (
                "Download the manifest on another machine and set `network.manifest` to the copy, or use "
                "`kdeploy images load`."
            )
        raise


def release_objects(config: ClusterConfig, name: str) -> list[Json]:
    """Load the pinned upstream manifests of a built-in add-on."""
    try:
        return [body for found in parallel.each(load, _release_sources(config, name), 4) for body in found]
    except KdeployError as error:
        if error.code == "download":
            error.remedy = (
                "Check this machine's network or proxy, or use a bundle from `kdeploy images save`."
            )
        raise


def _release_sources(config: ClusterConfig, name: str) -> list[AddonSource]:
    """Return where the manifests of `metallb` or `gateway_api` come from; nowhere if it is turned off."""
    load_balancer = config.load_balancer
    if name == "metallb" and load_balancer and load_balancer.manifest:
        return [load_balancer.manifest]
    is_wanted = bool(load_balancer) if name == "metallb" else config.ingress.gateway_api
    return [
        AddonSource(url=url, sha256=sha256) for url, sha256 in catalogue.manifests(name).items() if is_wanted
    ]


def _network_source(config: ClusterConfig) -> AddonSource | None:
    if not (pinned := catalogue.network(config.network.plugin)):
        return None
    return config.network.manifest or AddonSource(url=pinned.url, sha256=pinned.sha256)


def user_objects(config: ClusterConfig) -> list[Json]:
    """Load the user's own objects: those in `addons`, then those of `addons_include`."""
    included = parallel.each(load, config.addons_include, 4)
    inline = _parse_objects(config.addons.encode(), _INLINE) if config.addons else []
    return [*inline, *(body for objects in included for body in objects)]


def in_namespace(body: Json, namespace: str) -> Json:
    """Put an object in this namespace, unless it names its own.

    The API server drops the namespace from a kind that has none.
    """
    return (
        body if namespace == "default" else body | {"metadata": {"namespace": namespace} | body["metadata"]}
    )


def load(source: AddonSource) -> list[Json]:
    """Read or download a source, and parse its objects."""
    return [body for content, origin in _contents(source) for body in _parse_objects(content, origin)]


def offline_problems(config: ClusterConfig) -> Iterator[Problem]:
    """Yield what is wrong with the manifests that need no download."""
    try:
        _parse_objects(config.addons.encode(), _INLINE)
    except InputError as error:
        yield Problem("error", "addons", None, error.message)
    for index, source in enumerate(config.addons_include):
        try:
            if source.path and source.path.exists():
                load(source)
        except InputError as error:
            yield Problem("error", f"addons_include.{index}", None, error.message)


def empty_files(config: ClusterConfig) -> list[str]:
    """Return the paths of the local manifests that have no content."""
    local = (source for source in config.addons_include if source.path)
    return [origin for source in local for content, origin in _contents(source) if not content.strip()]


def place_of(config: ClusterConfig, ref: Ref, namespace: str) -> str | None:
    """Return the file and line of an object's last definition, or None.

    The file and line of an object's last copy. Only an error needs it, so the manifests are read again.
    """
    place = None
    with suppress(KdeployError):
        included = [item for source in config.addons_include for item in _contents(source)]
        for content, origin in ((config.addons.encode(), _INLINE), *included):
            for line, body in with_lines(_decode(content, origin), origin):
                if Ref.of(in_namespace(body, namespace), bool(ref.namespace)) == ref:
                    place = f"{origin}, line {line}"
    return place


def _contents(source: AddonSource) -> list[tuple[bytes, str]]:
    """Return the content of each of a source's files, with its name for messages."""
    if source.url:
        return [(_fetch(source.url, source.sha256), shown_url(source.url))]
    assert source.path
    if not source.path.is_dir():
        return [(_read_file(source.path, source.sha256), str(source.path))]
    if source.sha256:
        raise _manifest_error(
            f"{source.path} is a folder, which has no checksum", "Remove `sha256`, or list the files."
        )
    return [(_read_file(path, None), str(path)) for path in _files_in(source.path)]


def shown_url(url: str) -> str:
    """Return a URL that is safe to print: without its login and query, which may hold tokens."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _files_in(folder: Path) -> list[Path]:
    """List the manifests below a folder, leaving out hidden files.

    An unreadable folder is an error: skipping it would prune its objects.
    """
    try:
        entries = sorted(folder.iterdir())
    except OSError as failure:
        raise _manifest_error(
            f"{folder} cannot be read: {failure.strerror}", "Check its permissions."
        ) from None
    files = []
    for path in entries:
        if path.name.startswith("."):
            continue
        if path.is_dir():
            files += _files_in(path)
        elif path.suffix.lower() in _SUFFIXES:
            files.append(path)
    return files


def _read_file(path: Path, sha256: str | None) -> bytes:
    try:
        return verified(text_files.read_bytes(path), sha256, str(path))
    except text_files.UnreadableError as failure:
        raise _manifest_error(f"{path} {failure}", "Correct the path in cluster.yml.") from None


def _fetch(url: str, sha256: str | None) -> bytes:
    """Return a URL's content, from the cache if it is pinned and there.

    A pinned download is verified and cached.
    """
    if sha256 and (from_cache := cached(sha256)) and hashlib.sha256(from_cache).hexdigest() == sha256:
        return from_cache
    content = download(url)
    verified(content, sha256, shown_url(url))
    if sha256:
        with suppress(OSError):
            remember(content)
    return content


def download(url: str, *, login: tuple[str, str] | None = None, limit: int = text_files.MAX_BYTES) -> bytes:
    """Download a URL of at most `limit` bytes, and retry failures that can pass."""
    return retry(lambda: _download_once(url, login, limit), lambda _, tries: tries < _TRIES, 0.25)


def _download_once(url: str, login: tuple[str, str] | None, limit: int) -> bytes:
    import requests

    def failure(kind: type[KdeployError], cause: str) -> KdeployError:
        remedy = "Check the URL and this machine's network or proxy, or use a local copy instead."
        return kind(f"cannot download {shown_url(url)}: {cause}", code="download", remedy=remedy)

    content = bytearray()
    # The library's own messages quote the whole URL.
    try:
        with requests.get(url, auth=login, timeout=_DOWNLOAD_SECONDS, stream=True) as response:
            if (status := response.status_code) != 200:
                is_transient = status >= 500 or status == 429
                raise failure(
                    TransientError if is_transient else KdeployError, f"the server answered {status}"
                )
            for chunk in response.iter_content(1 << 16):
                content += chunk
                if len(content) > limit:
                    raise failure(KdeployError, f"it is larger than {limit // 10**6} MB")
    except requests.exceptions.SSLError:
        raise failure(KdeployError, "its certificate is not trusted (see REQUESTS_CA_BUNDLE)") from None
    except requests.Timeout:
        raise failure(TransientError, f"no answer within {_DOWNLOAD_SECONDS} s") from None
    except requests.RequestException:
        raise failure(TransientError, "the server cannot be reached, or closed the connection") from None
    return bytes(content)


def verified(content: bytes, sha256: str | None, origin: str) -> bytes:
    """Return the content, or raise InputError if it does not have the expected SHA-256."""
    if sha256 and (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise InputError(
            f"{origin} has the SHA-256 {found}, and not {sha256}",
            code="checksum",
            remedy="If you trust the new content, update `sha256`. Nothing was changed.",
        )
    return content


def _parse_objects(content: bytes, origin: str) -> list[Json]:
    return parse(_decode(content, origin), origin)


def _decode(content: bytes, origin: str) -> str:
    try:
        return text_files.decode(content)
    except text_files.UnreadableError as failure:
        raise _manifest_error(f"{origin} {failure}", "Use a manifest in YAML or JSON.") from None


def _manifest_error(message: str, remedy: str) -> InputError:
    return InputError(message, code="bad_manifest", remedy=remedy)


def _cache_directory() -> Path:
    return platformdirs.user_cache_path("kdeploy") / "manifests"


def cached(name: str) -> bytes | None:
    """Return a file from the download cache, or None."""
    try:
        return (_cache_directory() / name).read_bytes()
    except OSError:
        return None


def store(name: str, content: bytes) -> None:
    """Write a file to the download cache."""
    _cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(_cache_directory() / name, content)
