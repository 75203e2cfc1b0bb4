"""Conversion of records to named arrays and JSON, without pickles.

A record is a frozen dataclass whose fields are arrays, JSON values, settings, records or tuples of those:

    @dataclass(frozen=True, eq=False)
    class Projection(Record):
        matrix: Float64 = axes("input", "output")
        offset: float = 0.0

The stored names of its type and fields come from `schema`, so Python names can change freely.
"""

import dataclasses
import pkgutil
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from voxfactor.config.base import Settings
from voxfactor.errors import NewerFormatError
from voxfactor.schema import SETTINGS_FIELDS, STORED_TYPES, StoredType

UNKEYED = {"keyed": False}
"""Metadata of a dataclass field that cannot affect a result, such as a file's directory. Keys omit such fields."""

_UNKNOWN_NAME_ERRORS = {"unknown_setting", "extra_forbidden", "union_tag_invalid", "literal_error"}

# Both are indexed by stored tag. `register_stored_type` extends them.
_stored_types: dict[str, StoredType] = dict(STORED_TYPES)
_registered_classes: dict[str, type] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """Base class of everything that is stored in a block, a model file or a gallery."""


class NamedArray(NamedTuple):
    axes: tuple[str, ...]
    values: np.ndarray


def axes(*names: str, default: Any = dataclasses.MISSING) -> Any:
    """Declare an array field. An array with fewer dimensions than `names` uses the leading names."""
    return dataclasses.field(default=default, metadata={"axes": names})


def register_stored_type(tag: str, record_type: type) -> None:
    """Add a dataclass that is defined outside voxfactor to the schema. Its fields are stored under their own names."""
    if tag in STORED_TYPES or _registered_classes.setdefault(tag, record_type) is not record_type:
        raise ValueError(f'the stored tag "{tag}" is already in use')
    _stored_types[tag] = StoredType(_get_class_path(record_type), tuple(_get_stored_fields(record_type)))


def get_tag(record_type: type) -> str:
    """Return the tag under which `record_type` is stored. Raises TypeError if the schema does not describe it."""
    return _find_tag(record_type)


def map_to_stored_fields(record_type: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Index `values` by stored field name instead of attribute name, omitting optional fields that are unset."""
    stored_type = _stored_types[get_tag(record_type)]
    fields = _get_stored_fields(record_type)
    return {
        stored_name: values[attribute]
        for stored_name, attribute in stored_type.attribute_names.items()
        if attribute in values
        and not (stored_name in stored_type.optional and _is_default(values[attribute], fields[attribute].default))
    }


def serialize(record: Record, prefix: str = "") -> tuple[dict[str, Any], dict[str, NamedArray]]:
    """Return a JSON description of `record`, and its arrays. Arrays of nested records are named `field.inner_field`."""
    record_type: type = type(record)
    attribute_names = _stored_types[get_tag(record_type)].attribute_names
    arrays: dict[str, NamedArray] = {}
    fields = {}
    for name, value in map_to_stored_fields(record_type, vars(record)).items():
        axis_names = _get_stored_fields(record_type)[attribute_names[name]].metadata.get("axes", ())
        fields[name] = _serialize_field(value, prefix + name, tuple(prefix + axis for axis in axis_names), arrays)
    return {"record": get_tag(record_type), "fields": fields}, arrays


def serialize_value(value: object) -> dict[str, Any]:
    """Return the description of a field that contains no array."""
    if isinstance(value, Settings):
        return {"settings": dump_settings(value)}
    return {"value": value.item() if isinstance(value, np.generic) else value}


def dump_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as JSON values. A setting that `SETTINGS_FIELDS` does not list is omitted at its default."""
    values = settings.model_dump(mode="json")
    _remove_unlisted_defaults(settings, values)
    return values


def deserialize(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the record that `serialize` described. Raises NewerFormatError for a name that the schema lacks."""
    tag = description["record"]
    if tag not in _stored_types:
        raise make_newer_format_error(f'the type "{tag}"')
    attribute_names = _stored_types[tag].attribute_names
    if unknown_fields := description["fields"].keys() - attribute_names.keys():
        raise make_newer_format_error(f'the field "{min(unknown_fields)}" of {tag}')
    record_type = load_class(tag)
    fields = {attribute_names[name]: field for name, field in description["fields"].items()}
    return record_type(**{name: _deserialize_field(field, record_type, name, arrays) for name, field in fields.items()})


def load_class(tag: str) -> type:
    """Import the class that is stored as `tag`. Only the schema, never a file, determines the module."""
    return _registered_classes.get(tag) or pkgutil.resolve_name(f"voxfactor.{STORED_TYPES[tag].class_path}")


def make_newer_format_error(unknown_item: str) -> NewerFormatError:
    message = f"written by a newer voxfactor: this version cannot read {unknown_item}; upgrade voxfactor"
    return NewerFormatError("newer_format", "", message)


def count_array_bytes(value: object) -> int:
    """Return the total size of the arrays in `value`, including those in nested sequences and dataclasses."""
    if hasattr(value, "nbytes") and not np.isscalar(value):
        return value.nbytes
    if isinstance(value, tuple | list):
        return sum(map(count_array_bytes, value))
    return sum(map(count_array_bytes, vars(value).values())) if dataclasses.is_dataclass(value) else 0


@cache
def _find_tag(record_type: type) -> str:
    class_path = _get_class_path(record_type)
    tag = next((tag for tag, stored_type in _stored_types.items() if stored_type.class_path == class_path), None)
    if tag is None:
        raise TypeError(f"{class_path} has no entry in voxfactor.schema.STORED_TYPES")
    if mismatched := _get_stored_fields(record_type).keys() ^ set(_stored_types[tag].attribute_names.values()):
        raise TypeError(f'{class_path} and the schema entry "{tag}" differ in the fields {sorted(mismatched)}')
    return tag


def _get_class_path(cls: type) -> str:
    return f"{cls.__module__.removeprefix('voxfactor.')}:{cls.__qualname__}"


@cache
def _get_stored_fields(record_type: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(record_type) if field.metadata.get("keyed", True)}


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


# These functions recurse at module level: a recursive closure is a reference cycle, which would retain the arrays.
def _serialize_field(
    value: object, name: str, axis_names: tuple[str, ...], arrays: dict[str, NamedArray]
) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        arrays[name] = NamedArray(axis_names[: value.ndim], value)
        return {"array": name}
    if isinstance(value, Record):
        description, nested_arrays = serialize(value, f"{name}.")
        arrays.update(nested_arrays)
        return description
    if isinstance(value, tuple):
        items = [_serialize_field(item, f"{name}.{index}", axis_names, arrays) for index, item in enumerate(value)]
        return {"tuple": items}
    return serialize_value(value)


def _deserialize_field(
    description: Mapping[str, Any], record_type: type, attribute: str, arrays: Mapping[str, np.ndarray]
) -> Any:
    if "array" in description:
        return arrays[description["array"]]
    if "record" in description:
        return deserialize(description, arrays)
    if "tuple" in description:
        return tuple(_deserialize_field(item, record_type, attribute, arrays) for item in description["tuple"])
    if "settings" in description:
        return _parse_settings(description["settings"], record_type, attribute)
    if "value" not in description:
        raise make_newer_format_error(f'the encoding of the field "{attribute}"')
    return description["value"]


def _remove_unlisted_defaults(value: object, dumped: Any) -> None:
    if isinstance(value, Settings) and isinstance(dumped, dict):
        listed_names = SETTINGS_FIELDS.get(_get_class_path(type(value)), dumped.keys())
        for name, field in type(value).model_fields.items():
            if name not in listed_names and getattr(value, name) == field.get_default(call_default_factory=True):
                dumped.pop(name, None)
            else:
                _remove_unlisted_defaults(getattr(value, name), dumped.get(name))
    elif isinstance(value, tuple) and isinstance(dumped, list):
        for item, dumped_item in zip(value, dumped, strict=True):
            _remove_unlisted_defaults(item, dumped_item)


def _parse_settings(values: Any, record_type: type, attribute: str) -> Any:
    try:
        return _get_settings_adapter(record_type, attribute).validate_python(values)
    except ValidationError as error:
        if any(detail["type"] in _UNKNOWN_NAME_ERRORS for detail in error.errors()):
            raise make_newer_format_error(f'a setting or kind in "{attribute}"') from None
        raise


@cache
def _get_settings_adapter(record_type: type, attribute: str) -> TypeAdapter[Any]:
    return TypeAdapter(typing.get_type_hints(record_type, include_extras=True)[attribute])
