"""JSON Schema for cluster.yml, as lenient about spelling as the reader is."""

from typing import Any

from kdeploy.config import outline, retired
from kdeploy.config.composition import NODE_DEFAULTS, ClusterFile
from kdeploy.config.nodes import OWN_KEYS

_BLANK: dict[str, Any] = {"enum": [None, "", 0, [], {}]}
_SCALAR = {"type": ["string", "number", "boolean"]}
_BOOLEAN_WORDS = ["yes", "no", "on", "off", "y", "n", "true", "false"]
_SECRET = {
    "description": "Text, or where to read it from.",
    "anyOf": [
        _SCALAR,
        *(
            {"type": "object", "properties": {key: _SCALAR}, "required": [key], "additionalProperties": False}
            for key in ("env", "file")
        ),
    ],
}
# Blocks that may also be written as a single value.
_SHORT_FORMS = ("AddonSource", "ApiVip", "CloudProvider", "MachineList")


def strict_schema() -> dict[str, Any]:
    """Return the definitions of the model's own schema, with the top level among them."""
    schema = ClusterFile.model_json_schema()
    definitions: dict[str, Any] = schema.pop("$defs")
    return definitions | {ClusterFile.__name__: schema}


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema for editors, which accepts the other spellings that the reader does."""
    definitions = {name: _loosen(body) for name, body in strict_schema().items()}
    for key, block in outline.blocks().items():
        properties = definitions[block.__name__]["properties"]
        for name, message in retired.under(key):
            properties[name] = {"deprecated": True, "description": message}
    toleration = definitions["Toleration"]["properties"]
    toleration["tolerationSeconds"] = toleration["tolerationseconds"]
    for name in _SHORT_FORMS:
        definitions[name] = {"anyOf": [{"type": "string"}, definitions[name]]}
    # `rke config` writes a bastion_host with a blank address.
    definitions["Bastion"]["properties"]["address"] = {"anyOf": [_SCALAR, _BLANK]}
    root, node = definitions.pop(ClusterFile.__name__), definitions["Node"]
    shared = {key: rules for key, rules in node["properties"].items() if key not in OWN_KEYS}
    defaults = {"type": "object", "properties": shared, "additionalProperties": False}
    root["properties"][NODE_DEFAULTS]["anyOf"] = [defaults, _BLANK]
    # The role may come from `node_defaults`, in any layer.
    node["required"].remove("role")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "kdeploy cluster.yml",
        **root,
        "patternProperties": {"^x-": {}},
        "$defs": definitions | {"Secret": _SECRET},
    }


def _loosen(schema: dict[str, Any]) -> dict[str, Any]:
    """Widen a schema to what the reader accepts, such as a quoted number or one value in place of a list."""
    notes = {key: schema[key] for key in ("description", "default") if schema.get(key) not in (None, "")}
    rules = {key: value for key, value in schema.items() if key not in ("title", "description", "default")}
    kind = rules.get("type")
    if "anyOf" in rules:
        rules["anyOf"] = [_loosen(choice) for choice in rules["anyOf"]]
    elif "properties" in rules:
        required = rules.get("required", ())
        rules["properties"] = {
            name: _loosen(body) if name in required else _or_blank(_loosen(body))
            for name, body in rules["properties"].items()
        }
    elif kind == "object" and isinstance(rules.get("additionalProperties"), dict):
        rules["additionalProperties"] = _or_blank(_loosen(rules["additionalProperties"]))
    elif kind == "array":
        rules["items"] = _loosen(rules["items"])
        rules = {"anyOf": [rules, {"allOf": [{"type": "string"}, rules["items"]]}]}
    elif rules.get("format") == "secret":
        rules = {"$ref": "#/$defs/Secret"}
    elif kind == "string" and "enum" not in rules:
        rules = _SCALAR
    elif kind in ("integer", "number"):
        rules = {"anyOf": [rules, {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}]}
    elif kind == "boolean":
        rules = {"anyOf": [rules, {"enum": _BOOLEAN_WORDS}]}
    return notes | rules


def _or_blank(schema: dict[str, Any]) -> dict[str, Any]:
    """Widen a schema to accept the blank values that mean "unset"."""
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    rules = {key: value for key, value in schema.items() if key not in notes}
    return notes | {"anyOf": [*rules.get("anyOf", [rules]), _BLANK]}
