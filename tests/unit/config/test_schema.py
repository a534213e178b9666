"""The JSON Schema for editors accepts the spellings that the reader does."""

from pydantic import ValidationError

from kdeploy.config import outline
from kdeploy.config.schema import json_schema

BLOCKS = {block.__name__: block for key, block in outline.blocks().items() if key}


def takes_text(block):
    """Whether a block may be written as one string. It may still object to what the string says."""
    try:
        block.model_validate("text")
    except ValidationError as error:
        return not any(problem["type"] == "model_type" and not problem["loc"] for problem in error.errors())
    return True


def test_the_schema_takes_a_string_for_just_the_blocks_that_the_reader_does():
    definitions = json_schema()["$defs"]
    by_reader = {name for name, block in BLOCKS.items() if takes_text(block)}
    by_schema = {name for name in BLOCKS if {"type": "string"} in definitions[name].get("anyOf", ())}
    assert "ApiVip" in by_reader
    assert by_schema == by_reader
