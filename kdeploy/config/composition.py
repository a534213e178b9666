"""The keys that put a configuration together from several files. The reader resolves them, and no model has them."""

from typing import Annotated, Any

from pydantic import WithJsonSchema, model_validator

from kdeploy.config.fields import Block, Items, Word, setting
from kdeploy.config.model import ClusterConfig

INCLUDE, NODE_DEFAULTS, NODES_FROM = KEYS = ("include", "node_defaults", "nodes_from")


class MachineList(Block):
    """Also written as just the path."""

    path: Word = setting(
        ...,
        "The path of the machine list: a CSV, JSON or YAML file, or the saved output of `terraform output -json`.",
    )
    output: Word | None = setting(
        None,
        "The name of the Terraform output that holds the machines. If unset, the only output is used, or "
        "else the one named `nodes`.",
    )
    may_be_empty: bool = setting(
        False,
        "Accept a list that has no machines, such as that of a pool scaled to zero. Otherwise an empty "
        "list is an error.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data


class Composition(Block):
    include: Items[Word] = setting(
        (),
        "Other config files to merge with this one. A later file overrides an earlier one, and this file "
        "overrides them all.",
    )
    node_defaults: Annotated[
        dict[str, Any], WithJsonSchema({"type": "object", "additionalProperties": {}})
    ] = setting(
        dict,
        "Default values for every node, such as `user` or `role`. A node's own value overrides the "
        "default. Addresses, `hostname_override` and `host_key` are not allowed here.",
    )
    nodes_from: Items[MachineList] = setting(
        (),
        "Machine lists: CSV, JSON, YAML or Terraform output files whose machines are added to `nodes`. An "
        "entry can be just the path.",
    )


class ClusterFile(ClusterConfig, Composition):
    """Every key that a cluster file may have, for the schema, the manual and suggestions."""
