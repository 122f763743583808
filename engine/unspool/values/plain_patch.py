"""RFC 6902 patches on one-off values, by the jsonpatch library. Timelines use the editor."""

from unspool.errors import PatchError
from unspool.values.equality import clone
from unspool.values.preview import clip, preview
from unspool.values.types import Json


def patch_in_place(value: Json, ops: Json) -> Json:
    """Apply `ops` to a value that the caller owns and will discard if this raises."""
    import jsonpatch  # Only these calls need it, and commands start faster without.
    import jsonpointer

    if type(ops) is not list:
        raise PatchError("a patch must be an array of operations", "parse")
    faults = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException)
    for index, op in enumerate(clone(ops)):
        try:
            value = jsonpatch.apply_patch(value, [op], in_place=True)
        except (*faults, TypeError, LookupError, ValueError, RecursionError) as cause:
            # The library prints the whole document when a member is missing.
            reason = clip(str(cause).partition(" in {")[0], 120)
            error = PatchError(f"op {index + 1} of {len(ops)} ({preview(op, 80)}): {reason}")
            error.op_index = index
            raise error from None
    return value
