"""Pickling with a user's own code, so that another process can run it too."""

import dataclasses
import functools
import io
import pickle
from typing import Any

import equinox as eqx


def packed(value: Any) -> bytes:
    """Classes that a worker cannot import, such as a notebook's or a model file's, go by value."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            reduced = super().reducer_override(thing)
            if (
                isinstance(reduced, tuple)
                and isinstance(thing, type)
                and issubclass(thing, eqx.Module)
            ):
                # Such a class is created empty and then filled. Equinox would have taken note of
                # no fields by then, and JAX would drop their values.
                _, _, _, namespace, *_ = reduced[1]
                fields = dataclasses.fields(thing)
                namespace["__annotations__"] = {field.name: object for field in fields}
                namespace |= {x.name: _Field(x.metadata.get("static", False)) for x in fields}
            return reduced

    with io.BytesIO() as buffer:
        Pickler(buffer).dump(value)
        return buffer.getvalue()


class Pickles:
    """For results, which may hold such classes, and functions that draw figures or name rows."""

    def __getstate__(self) -> bytes:
        return packed(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


@dataclasses.dataclass
class _Field:
    is_static: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(eqx.field, default=None, static=self.is_static), ()
