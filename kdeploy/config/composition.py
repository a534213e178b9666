"""The keys that put a configuration together from several files. The reader resolves them, and no model has them."""

from typing import Annotated, Any

from pydantic import WithJsonSchema, model_validator

from kdeploy.config.fields import Block, Items, Word, setting
from kdeploy.config.model import ClusterConfig

INCLUDE, NODE_DEFAULTS, NODES_FROM = KEYS = ("include", "node_defaults", "nodes_from")


class MachineList(Block):
    """Also written as just the path."""

    path: Word = setting(..., "A CSV, JSON or YAML file, or what `terraform output -json` printed.")
    output: Word | None = setting(
        None, "The Terraform output that holds the machines. Unset: the only one, else `nodes`."
    )
    may_be_empty: bool = setting(False, "Accept a list without machines, such as a pool scaled to zero.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data


class Composition(Block):
    include: Items[Word] = setting((), "Files that are merged under this one. Later ones win.")
    node_defaults: Annotated[
        dict[str, Any], WithJsonSchema({"type": "object", "additionalProperties": {}})
    ] = setting(dict, "Keys of a node, for every node that does not give them.")
    nodes_from: Items[MachineList] = setting((), "Machine lists, whose rows are added to `nodes`.")


class ClusterFile(ClusterConfig, Composition):
    """Every key that a cluster file may have, for the schema, the manual and suggestions."""
