"""The base class and the value types that every block of cluster.yml is built from."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    SecretStr,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticUseDefault
from pydantic_core.core_schema import no_info_before_validator_function

from kdeploy.config import syntax
from kdeploy.config.problems import closest, shown
from kdeploy.support.text_files import UNDECODED, UnreadableError, read_text_file
from kdeploy.support.yaml_reader.values import typed

T = TypeVar("T")
ReferenceKey = tuple[str, str, bool]
ENCRYPTED = re.compile(r"\s*ENC\[.*\]\s*")
"""A value as SOPS encrypts it."""


class AbsentSecretError(ValueError):
    """A reference to a variable or file that this machine lacks."""


class Block(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)
    MAY_BE_EMPTY_TEXT: ClassVar[tuple[str, ...]] = ()
    """The keys for which "" is a value, and does not mean unset."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        """Drop the keys with blank values, since generated files spell "unset" as null, "", [] or {}."""
        if not isinstance(data, dict):
            return data
        blanks = [key for key, value in data.items() if value in (None, "", [], {})]
        blanks = [key for key in blanks if not (data[key] == "" and key in cls.MAY_BE_EMPTY_TEXT)]
        unset = cls.attributes().keys() & blanks if blanks else ()
        return {key: value for key, value in data.items() if key not in unset}

    @classmethod
    def attributes(cls) -> dict[str, str]:
        """Return the block's attribute names, by their YAML key."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    def is_set(self, name: str) -> bool:
        """Return whether the user gave this attribute, as opposed to leaving its default."""
        return name in self.model_fields_set

    def with_defaults(self, **values: object) -> Self:
        """Return a copy that has these values wherever the user gave none."""
        copy = self.model_copy()
        copy._settle(**{name: value for name, value in values.items() if not self.is_set(name)})
        return copy

    def _settle(self, **values: object) -> None:
        """Fill in values that depend on others, while the block is being built."""
        self.__dict__.update(values)


def setting(default: Any, description: str, **options: Any) -> Any:
    """Declare a key of the cluster file, with the description that the manual and the schema show.

    The default is `...` for a required key, and a class for a nested block or an empty mapping.
    """
    if isinstance(default, type) and issubclass(default, Block):
        # Calling the class would build a second validator for it.
        return Field(default_factory=dict, validate_default=True, description=description, **options)
    if isinstance(default, type):
        return Field(default_factory=default, description=description, **options)
    return Field(default, description=description, **options)


def is_blank(value: Any) -> bool:
    """Return whether a value, however nested, holds only what `rke config` writes for "unset"."""
    if isinstance(value, dict):
        return all(is_blank(item) for item in value.values())
    return not typed(value)


def _to_text(value: Any) -> str:
    """Convert a scalar to text. Raises ValueError for a list or a mapping."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | Path):
        return str(value)
    if value is None:
        return ""
    raise ValueError(
        "must be a single value, not a list or mapping; put quotes around text that contains ': ' or brackets"
    )


def _to_trimmed_text(value: Any) -> str:
    """Convert a scalar to text without surrounding space. Raises ValueError if nothing is left."""
    if word := _to_text(value).strip():
        return word
    raise ValueError("is empty")


def spelled(rule: Callable[[str], object]) -> BeforeValidator:
    """Make a validator that passes a scalar's trimmed text to `rule`, such as a function of `syntax`."""
    return BeforeValidator(lambda value: rule(_to_trimmed_text(value)))


def any_case(instead: Mapping[str, str] | None = None) -> GetPydanticSchema:
    """Make a Literal or an enum accept its values in any case.

    `instead` has an error message for each value that people know from other tools.
    """

    def choose(choices: Sequence[str], value: Any) -> str:
        word = _to_trimmed_text(value)
        for choice in choices:
            if word.lower() == choice.lower():
                return choice
        if instead and word.lower() in instead:
            raise ValueError(instead[word.lower()])
        guess = closest(word, choices)
        hint = f"; did you mean {guess}?" if guess else ""
        raise ValueError(f"{shown(word)} is not one of {', '.join(choices)}{hint}")

    return GetPydanticSchema(
        lambda kind, handler: no_info_before_validator_function(
            partial(choose, get_args(kind) or list(kind)), handler(kind)
        )
    )


def _zero_is_unset(value: Any) -> Any:
    if value in (0, "0"):
        raise PydanticUseDefault
    return value


def _seconds(value: Any) -> float:
    """Parse a duration into seconds. Zero means the default."""
    if seconds := syntax.seconds(_to_trimmed_text(value)):
        return seconds
    raise PydanticUseDefault


def _duration(value: Any) -> str:
    """Validate a duration, and return it in a form that Go reads. Go knows neither days nor bare numbers."""
    seconds, text = syntax.seconds(_to_trimmed_text(value)), _to_trimmed_text(value)
    return f"{seconds:.0f}s" if "d" in text or text[-1].isdigit() else text


def as_list(value: Any) -> Any:
    """Wrap a lone string in a list, and leave any other value as it is."""
    return [value] if isinstance(value, str) else value


def local_path(value: Any, info: ValidationInfo) -> Path:
    """Resolve a path on this machine: from the working directory, or else from the cluster file's folder."""
    text = _to_trimmed_text(value)
    if re.search(r"[\x00-\x1f]", text) or text.startswith("-----") or len(text) > 1024:
        raise ValueError("must be a file's path, not its content")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    if not info.context:
        return path
    # RKE looks in the working directory; the cluster file's folder is the other place that people mean.
    beside: Path = info.context["folder"] / path
    if text in info.context.get("anchored", ()):
        return beside.absolute()
    use_beside = not os.path.exists(path) and os.path.exists(beside)  # noqa: PTH110 - never raises
    return (beside if use_beside else path).absolute()


def referenced_text(value: Any, info: ValidationInfo) -> str:
    """Return text that is given in place, or as `{env: NAME}` or `{file: PATH}`.

    Raises AbsentSecretError if this machine lacks the variable or the file, or it is empty.
    """
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if not isinstance(value, dict):
        return _to_text(value)
    if value.keys() == {"env"}:
        name = _to_trimmed_text(value["env"])
        source, text = f"the environment variable {shown(name)}", os.environ.get(name)
    elif value.keys() == {"file"}:
        path = local_path(value["file"], info)
        try:
            source, text = str(path), read_text_file(path).replace("\r\n", "\n")
        except UnreadableError as failure:
            raise (AbsentSecretError if failure.is_absent else ValueError)(f"{path} {failure}") from None
        # A password ends where its line does; PEM and YAML keep their last line break.
        text = text if "\n" in text.rstrip("\n") else text.rstrip("\n")
    else:
        raise ValueError("must be text, {env: NAME} or {file: PATH}")
    if not text:
        raise AbsentSecretError(f"{source} is {'not set' if text is None else 'empty'}")
    if UNDECODED.search(text) or "\0" in text:
        raise ValueError(f"{source} does not contain UTF-8 text")
    if ENCRYPTED.fullmatch(text):
        raise ValueError(f"{source} contains a value that SOPS has not decrypted; decrypt it first")
    note_reference(info, reference_key(value), text)
    return text


def reference_key(reference: Mapping[str, Any], *, exact: bool = False) -> ReferenceKey:
    """Name a reference. `exact` is for a file that keeps its line ends, as those of `files` do."""
    [(kind, name)] = reference.items()
    return kind, _to_trimmed_text(name), exact and kind == "file"


def note_reference(info: ValidationInfo, key: ReferenceKey, text: str) -> None:
    """Tell the reader what a reference held. A pipe cannot be read again, and a file may change."""
    if info.context:
        info.context.setdefault("referenced", {})[key] = text


def _distinct_flags(value: Any) -> Any:
    """Refuse a flag that is given both with and without leading dashes."""
    names = [str(key).lstrip("-") for key in value] if isinstance(value, dict) else []
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{shown(repeated)} is given both with and without leading dashes; keep one")
    return value


REFERENCE_SCHEMA = WithJsonSchema({"type": "string", "format": "secret"})
_DURATION_SCHEMA = WithJsonSchema({"type": "string", "format": "go-duration"})
ZeroIsUnset = BeforeValidator(_zero_is_unset)

Choice = Annotated[T, any_case()]
Items = Annotated[tuple[T, ...], BeforeValidator(as_list)]
Text = Annotated[str, BeforeValidator(_to_text)]
Word = Annotated[str, spelled(syntax.one_line)]
TextMap = dict[Word, Text]
Count = Annotated[int, Field(ge=0, lt=2**31), ZeroIsUnset]
Number = Annotated[int, Field(ge=0, lt=2**32)]
Port = Annotated[int, Field(ge=0, le=65535), ZeroIsUnset]
Seconds = Annotated[float, Field(le=30 * 86400), BeforeValidator(_seconds), _DURATION_SCHEMA]
Duration = Annotated[str, BeforeValidator(_duration), _DURATION_SCHEMA]
Host = Annotated[str, spelled(syntax.host)]
Domain = Annotated[str, spelled(syntax.domain)]
Ipv4 = Annotated[str, spelled(syntax.ipv4)]
Url = Annotated[str, spelled(syntax.url)]
Image = Annotated[str, spelled(syntax.image)]
LocalPath = Annotated[Path, BeforeValidator(local_path)]
LabelKey = Annotated[str, spelled(syntax.label_key)]
LabelValue = Annotated[Text, AfterValidator(syntax.label_value)]
Labels = dict[LabelKey, LabelValue]
FlagName = Annotated[str, spelled(syntax.flag_name)]
Flags = Annotated[dict[FlagName, Text], BeforeValidator(_distinct_flags)]
RepeatedFlags = Annotated[dict[FlagName, Items[Text]], BeforeValidator(_distinct_flags)]
Content = Annotated[str, BeforeValidator(referenced_text), REFERENCE_SCHEMA]
Secret = Annotated[SecretStr, BeforeValidator(referenced_text), REFERENCE_SCHEMA]
KubernetesObject = Annotated[dict[str, Any], BeforeValidator(typed)]
