"""Generates the reference of cluster.yml from the configuration's model."""

from collections.abc import Iterator
from typing import Any

from kdeploy.config import document, network, outline, reader, retired
from kdeploy.config.fields import Block
from kdeploy.config.nodes import MAX_NODES, SshCredentials
from kdeploy.config.problems import Kind
from kdeploy.config.registries import image_keys
from kdeploy.config.scheduling import Workload
from kdeploy.config.schema import strict_schema
from kdeploy.config.services import Service
from kdeploy.support import text_files
from kdeploy.support.templating import render
from reference.markdown import cell

# Keys that several blocks share are described once.
SHARED: dict[type[Block], tuple[str, str]] = {
    SshCredentials: (
        "SSH keys",
        "At the top level of cluster.yml, these keys apply to every host that does not set its own.",
    ),
    Service: ("Service keys", "You can set these keys for all six services. `scheduler` has no other keys."),
    Workload: (
        "Placement keys",
        "You can set these keys under `network`, `dns`, `ingress` and `monitoring`.",
    ),
}
TYPE_NAMES = {"string": "text", "secret": "secret", "go-duration": "duration", "path": "path"}


def type_of(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    """Name the type of a key in words, from its JSON Schema."""
    if "$ref" in schema:
        target = definitions[schema["$ref"].rpartition("/")[2]]
        return "block" if "properties" in target else type_of(target, definitions)
    if "anyOf" in schema:
        return type_of(schema["anyOf"][0], definitions)
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if schema["type"] == "array":
        return f"list of {type_of(schema['items'], definitions)}"
    if schema["type"] == "object":
        return "mapping" if isinstance(schema.get("additionalProperties"), dict) else "Kubernetes object"
    name: str = schema.get("format", schema["type"])
    return TYPE_NAMES.get(name, name)


def default_of(value: Any) -> str:
    """Format a default as it is written in YAML, or return nothing if it is empty."""
    if value in (None, "", []):
        return ""
    return (
        f"`{value:g}`"
        if isinstance(value, float)
        else f"`{str(value).lower() if isinstance(value, bool) else value}`"
    )


def rows(block: type[Block], keys: list[str], definitions: dict[str, Any]) -> Iterator[list[str]]:
    """Yield the table cells for these keys of a block."""
    schema = definitions[block.__name__]
    for key in keys:
        field = schema["properties"][key]
        default = "required" if key in schema.get("required", ()) else default_of(field.get("default"))
        cells = [f"`{key}`", type_of(field, definitions), default, field["description"]]
        yield list(map(cell, cells))


def sections() -> Iterator[dict[str, Any]]:
    """Yield a section for each block of cluster.yml, then one for each set of shared keys."""
    definitions = strict_schema()
    places: dict[type[Block], list[str]] = {}
    for key, block in outline.blocks().items():
        places.setdefault(block, []).append(
            f"`{key.replace('pools.*', 'pools.NAME').replace('.*', '[]')}`" if key else "Top level"
        )
    for block, names in places.items():
        if block in SHARED:
            continue
        bases = [base for base in SHARED if issubclass(block, base)]
        own = [key for key in block.attributes() if not any(key in base.attributes() for base in bases)]
        remarks = [f"The same keys apply to {', '.join(names[1:])}."] if names[1:] else []
        for title, _ in (SHARED[base] for base in bases):
            remarks.append(f"You can also set the [{title}](#{title.lower().replace(' ', '-')}).")
        yield {"title": names[0], "remarks": remarks, "rows": list(rows(block, own, definitions))}
    for base, (title, remark) in SHARED.items():
        example = next(block for block in places if issubclass(block, base))
        yield {
            "title": title,
            "remarks": [remark],
            "rows": list(rows(example, list(base.attributes()), definitions)),
        }


def page() -> str:
    """Return the text of docs/reference/configuration.md."""
    return render(
        "config/reference.md.j2",
        limits=f"{text_files.MAX_BYTES // 10**6} MB, {MAX_NODES:,} nodes, "
        f"{document.LIMITS.entries:,} entries in one block, and {document.LIMITS.values:,} values once aliases are "
        f"expanded. At most {reader.MOST_PROBLEMS} problems are listed. "
        "A file near these limits takes several seconds to read.",
        kinds=", ".join(f"`{kind}`" for kind in Kind),
        sections=list(sections()),
        network_options=network.OPTIONS,
        image_keys=image_keys(),
        retired=retired.RETIRED,
    )
