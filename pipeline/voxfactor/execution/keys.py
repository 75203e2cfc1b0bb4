"""Block keys: the hash of everything that a step receives."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from voxfactor.config.base import Settings
from voxfactor.serialization import dump_settings, get_tag, map_to_stored_fields
from voxfactor.store import Block, CompositeRecord

InstanceT = TypeVar("InstanceT")


def compute_key(value: object) -> tuple[str, list[Block[Any]]]:
    """Return the key of `value` and the blocks that it refers to. Raises TypeError for a type with no stable form."""
    blocks: list[Block[Any]] = []

    def convert(item: object) -> Any:
        if isinstance(item, Block):
            blocks.append(item)
            return item.key
        return _to_json_value(item)

    text = json.dumps(value, default=convert, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32], blocks


def find_blocks(value: object) -> Iterator[Block[Any]]:
    """Yield the blocks in `value`, as `find_instances` does."""
    return find_instances(value, Block)


def find_instances(value: object, instance_type: type[InstanceT]) -> Iterator[InstanceT]:
    """Yield the instances of a type in `value`, searching nested dataclasses, dictionaries, lists and tuples."""
    if isinstance(value, instance_type):
        yield value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from find_instances(getattr(value, field.name), instance_type)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_instances(item, instance_type)


def _to_json_value(value: object) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "TUO":
            return value.tolist()
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return [value.dtype.name, value.shape, hashlib.sha256(content.data).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Settings):
        return dump_settings(value)
    if isinstance(value, type):
        return get_tag(value)
    if isinstance(value, CompositeRecord):
        value = CompositeRecord(value.record_type, map_to_stored_fields(value.record_type, value.fields))
    if dataclasses.is_dataclass(value):
        return [get_tag(type(value)), map_to_stored_fields(type(value), vars(value))]
    raise TypeError(f"a value of type {type(value).__name__} cannot be part of a block key")
