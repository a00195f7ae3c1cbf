"""Reading settings from YAML and from arguments. Values stay text until a field gives the type."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ruamel.yaml import YAML, CommentedSeq, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import StreamMark
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from pgjax.config.settings import SettingKey, flatten_settings
from pgjax.errors import InputError, SettingError, format_exception_summary
from pgjax.types import Settings, SettingValue

MAX_BYTES = 128 * 1024
MAX_DEPTH = 12
MAX_VALUES = 100_000  # after aliases are expanded


def read_config(path: Path) -> Settings:
    """A YAML file's settings. Those of its `sweep:` section are named `sweep.<setting>`."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 1024} KB")
    settings = _parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path}:1: expected settings as `name: value` lines")
    return flatten_settings(settings)


def parse_arguments(arguments: Sequence[str], sweep_arguments: Sequence[str] = ()) -> Settings:
    """Settings from `name=value` arguments, and from the `name=a,b,c` arguments of `--sweep`."""
    settings: Settings = {}
    prefixed = [("", a) for a in arguments] + [("sweep.", a) for a in sweep_arguments]
    for prefix, argument in prefixed:
        name, separator, text = (token.strip() for token in argument.partition("="))
        if not (name and separator):
            raise InputError(f"expected name=value, not {argument!r}")
        if len(text) > MAX_BYTES:
            raise SettingError(name, f"is longer than the limit of {MAX_BYTES // 1024} KB")
        value: SettingValue = text
        if "[" in text:
            value = _parse_yaml(f"[{text}]" if prefix else text, name, has_lines=False)
        (key,) = flatten_settings({prefix + name: None})
        if key in settings:
            raise SettingError(key, "is given twice")
        settings[key] = value
    for key in settings:
        if f"sweep.{key}" in settings:
            raise SettingError(key, "is both set and swept")
    return settings


def format_yaml(settings: Settings) -> str:
    """Serialisable settings as the text of a config file, with each list on one line."""

    def apply_flow_style(value: SettingValue) -> SettingValue:
        if isinstance(value, dict):
            return {name: apply_flow_style(member) for name, member in value.items()}
        if isinstance(value, list):
            (value := CommentedSeq(value)).fa.set_flow_style()
        return value

    YAML().dump(apply_flow_style(settings), stream := io.StringIO())
    return stream.getvalue()


def _parse_yaml(content: bytes | str, source: str, has_lines: bool = True) -> SettingValue:
    def format_location(mark: StreamMark | None) -> str:
        return f"{source}:{mark.line + 1}: " if has_lines and mark else f"{source}: "

    def check_unicode(node: ScalarNode) -> None:
        if any("\ud800" <= character <= "\udfff" for character in node.value):
            raise InputError(
                f"{format_location(node.start_mark)}{node.value!a} is not Unicode text"
            )

    def convert_node(node: Node, depth: int, counter: Iterator[int]) -> SettingValue:
        location = format_location(node.start_mark)
        if depth > MAX_DEPTH:
            raise InputError(f"{location}nested deeper than {MAX_DEPTH} levels")
        if next(counter) > MAX_VALUES:
            raise InputError(f"{source}: its aliases expand to more than {MAX_VALUES:,} values")
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise InputError(f"{location}tags such as {node.tag} are not allowed")
        if isinstance(node, ScalarNode):
            check_unicode(node)
            return None if str(node.tag).endswith(":null") else node.value
        if not isinstance(node, MappingNode):
            return [convert_node(member, depth + 1, counter) for member in node.value]
        entries: Settings = {}
        for key, value in node.value:
            key_location = format_location(key.start_mark)
            if not isinstance(key, ScalarNode):
                raise InputError(f"{key_location}a setting's name must be a string")
            check_unicode(key)
            if (name := SettingKey(key.value, key_location)) in entries:
                raise SettingError(name, "is given twice")
            entries[name] = convert_node(value, depth + 1, counter)
        return entries.pop("<<") | entries if isinstance(entries.get("<<"), dict) else entries

    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(content)
    except MaxDepthExceededError as error:
        location = format_location(error.problem_mark)
        raise InputError(f"{location}nested deeper than {MAX_DEPTH} levels") from None
    except YAMLError as error:
        encoding_problem = f"not UTF-8 text ({getattr(error, 'reason', '')})"
        problem = getattr(error, "problem", None) or encoding_problem
        if "'\\t'" in problem:
            problem = "a tab is not allowed here; use spaces"
        if isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content:
            problem += "; the file has a no-break space, which YAML does not count as a space"
        location = format_location(getattr(error, "problem_mark", None))
        raise InputError(f"{location}{problem}") from None
    except (AssertionError, ValueError, OverflowError) as error:  # these have no line number
        problem = f"invalid YAML directive or escape ({format_exception_summary(error)})"
        raise InputError(f"{source}: {problem}") from None
    return root and convert_node(root, 0, itertools.count())
