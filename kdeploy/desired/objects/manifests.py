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
from kdeploy.desired.objects.ref import Ref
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
    """The pinned downloads that a cluster needs, by SHA-256."""
    releases = (source for name in ("metallb", "gateway_api") for source in _release_sources(config, name))
    sources = filter(None, (_network_source(config), *releases, *config.addons_include))
    return {s.sha256: _fetch(s.url, s.sha256) for s in sources if s.url and s.sha256}


def remember(content: bytes) -> None:
    """Afterwards, a download that is pinned to this content needs no network."""
    store(hashlib.sha256(content).hexdigest(), content)


def network_objects(config: ClusterConfig) -> list[Json]:
    source = _network_source(config)
    try:
        return load(source) if source else []
    except KdeployError as error:
        if not config.network.manifest:
            error.remedy = (
                "Download it elsewhere and name the copy in `network.manifest`, or use `kdeploy images load`."
            )
        raise


def release_objects(config: ClusterConfig, name: str) -> list[Json]:
    """An add-on's pinned manifests."""
    try:
        return [body for found in parallel.each(load, _release_sources(config, name), 4) for body in found]
    except KdeployError as error:
        if error.code == "download":
            error.remedy = (
                "Check this machine's network or proxy, or use a bundle from `kdeploy images save`."
            )
        raise


def _release_sources(config: ClusterConfig, name: str) -> list[AddonSource]:
    balancer = config.load_balancer
    if name == "metallb" and balancer and balancer.manifest:
        return [balancer.manifest]
    is_wanted = bool(balancer) if name == "metallb" else config.ingress.gateway_api
    return [
        AddonSource(url=url, sha256=sha256) for url, sha256 in catalogue.manifests(name).items() if is_wanted
    ]


def _network_source(config: ClusterConfig) -> AddonSource | None:
    if not (pinned := catalogue.network(config.network.plugin)):
        return None
    return config.network.manifest or AddonSource(url=pinned.url, sha256=pinned.sha256)


def user_objects(config: ClusterConfig) -> list[Json]:
    included = parallel.each(load, config.addons_include, 4)
    inline = _objects(config.addons.encode(), _INLINE) if config.addons else []
    return [*inline, *(body for objects in included for body in objects)]


def in_namespace(body: Json, namespace: str) -> Json:
    """Unless it names its own. The API server drops the name from a kind that has no namespaces."""
    return (
        body if namespace == "default" else body | {"metadata": {"namespace": namespace} | body["metadata"]}
    )


def load(source: AddonSource) -> list[Json]:
    return [body for content, origin in _contents(source) for body in _objects(content, origin)]


def offline_problems(config: ClusterConfig) -> Iterator[Problem]:
    """What is wrong with the manifests that need no download."""
    try:
        _objects(config.addons.encode(), _INLINE)
    except InputError as error:
        yield Problem("error", "addons", None, error.message)
    for index, source in enumerate(config.addons_include):
        try:
            if source.path and source.path.exists():
                load(source)
        except InputError as error:
            yield Problem("error", f"addons_include.{index}", None, error.message)


def empty_files(config: ClusterConfig) -> list[str]:
    local = (source for source in config.addons_include if source.path)
    return [origin for source in local for content, origin in _contents(source) if not content.strip()]


def place_of(config: ClusterConfig, ref: Ref, namespace: str) -> str | None:
    """The file and line of an object's last copy. Only an error needs it, so the manifests are read again."""
    place = None
    with suppress(KdeployError):
        included = [item for source in config.addons_include for item in _contents(source)]
        for content, origin in ((config.addons.encode(), _INLINE), *included):
            for line, body in with_lines(_text(content, origin), origin):
                if Ref.of(in_namespace(body, namespace), bool(ref.namespace)) == ref:
                    place = f"{origin}, line {line}"
    return place


def _contents(source: AddonSource) -> list[tuple[bytes, str]]:
    if source.url:
        return [(_fetch(source.url, source.sha256), shown_url(source.url))]
    assert source.path
    if not source.path.is_dir():
        return [(_read(source.path, source.sha256), str(source.path))]
    if source.sha256:
        raise _bad(f"{source.path} is a folder, which has no checksum", "Remove `sha256`, or list the files.")
    return [(_read(path, None), str(path)) for path in _files_in(source.path)]


def shown_url(url: str) -> str:
    """Without the login and the query, where tokens go."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _files_in(folder: Path) -> list[Path]:
    """An unreadable folder is an error: skipping it would prune its objects."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as failure:
        raise _bad(f"{folder} cannot be read: {failure.strerror}", "Check its permissions.") from None
    files = []
    for path in entries:
        if path.name.startswith("."):
            continue
        if path.is_dir():
            files += _files_in(path)
        elif path.suffix.lower() in _SUFFIXES:
            files.append(path)
    return files


def _read(path: Path, sha256: str | None) -> bytes:
    try:
        return verified(text_files.read_bytes(path), sha256, str(path))
    except text_files.UnreadableError as failure:
        raise _bad(f"{path} {failure}", "Correct the path in the cluster file.") from None


def _fetch(url: str, sha256: str | None) -> bytes:
    if sha256 and (kept := cached(sha256)) and hashlib.sha256(kept).hexdigest() == sha256:
        return kept
    content = download(url)
    verified(content, sha256, shown_url(url))
    if sha256:
        with suppress(OSError):
            remember(content)
    return content


def download(url: str, *, login: tuple[str, str] | None = None, limit: int = text_files.MAX_BYTES) -> bytes:
    return retry(lambda: _download(url, login, limit), lambda _, tries: tries < _TRIES, 0.25)


def _download(url: str, login: tuple[str, str] | None, limit: int) -> bytes:
    import requests

    def failure(kind: type[KdeployError], cause: str) -> KdeployError:
        remedy = "Check the URL and this machine's network or proxy, or name a local copy instead."
        return kind(f"cannot download {shown_url(url)}: {cause}", code="download", remedy=remedy)

    content = bytearray()
    # The library's own messages quote the whole URL.
    try:
        with requests.get(url, auth=login, timeout=_DOWNLOAD_SECONDS, stream=True) as response:
            if (status := response.status_code) != 200:
                passing = status >= 500 or status == 429
                raise failure(TransientError if passing else KdeployError, f"the server answered {status}")
            for chunk in response.iter_content(1 << 16):
                content += chunk
                if len(content) > limit:
                    raise failure(KdeployError, f"it is larger than {limit // 10**6} MB")
    except requests.exceptions.SSLError:
        raise failure(KdeployError, "its certificate is not trusted (see REQUESTS_CA_BUNDLE)") from None
    except requests.Timeout:
        raise failure(TransientError, f"no answer within {_DOWNLOAD_SECONDS} s") from None
    except requests.RequestException:
        raise failure(TransientError, "the server cannot be reached, or hung up") from None
    return bytes(content)


def verified(content: bytes, sha256: str | None, origin: str) -> bytes:
    if sha256 and (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise InputError(
            f"{origin} has the SHA-256 {found}, and not {sha256}",
            code="checksum",
            remedy="If you trust the new content, update `sha256`. Nothing was changed.",
        )
    return content


def _objects(content: bytes, origin: str) -> list[Json]:
    return parse(_text(content, origin), origin)


def _text(content: bytes, origin: str) -> str:
    try:
        return text_files.decode(content)
    except text_files.UnreadableError as failure:
        raise _bad(f"{origin} {failure}", "Name a YAML or JSON manifest.") from None


def _bad(message: str, remedy: str) -> InputError:
    return InputError(message, code="bad_manifest", remedy=remedy)


def _cache() -> Path:
    return platformdirs.user_cache_path("kdeploy") / "manifests"


def cached(name: str) -> bytes | None:
    try:
        return (_cache() / name).read_bytes()
    except OSError:
        return None


def store(name: str, content: bytes) -> None:
    _cache().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(_cache() / name, content)
