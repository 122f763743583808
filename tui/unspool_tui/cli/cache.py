"""The command that shows and clears the cache."""

import click

from unspool.errors import UnspoolError
from unspool.values.limits import MEBIBYTE
from unspool.values.preview import counted
from unspool_tui.cli.options import example, json_option
from unspool_tui.cli.output import print_json, print_line, print_remarks


@click.command(epilog=example("cache", "cache --clear"))
@click.option("--clear", is_flag=True, help="Delete what is in it. No log, fork or mark is there.")
@json_option
def cache(clear: bool, as_json: bool) -> int:
    """Show or clear the cache of large logs' indexes.

    UNSPOOL_CACHE_MB sets its cap, and 0 turns it off.
    """
    from unspool.storage.cache import SIZE_VARIABLE, cache_folder, size_limit, trim

    folder, limit = cache_folder(), size_limit()
    count, size = _contents()
    if clear:
        trim(0)
        if left := _contents()[0]:
            raise UnspoolError(f"{folder}: {counted(left, 'file')} could not be deleted")
        print_remarks([f"Deleted {counted(count, 'file')}, {size / MEBIBYTE:,.1f} MiB."])
        count = size = 0
    if as_json:
        print_json({"folder": str(folder), "files": count, "bytes": size, "max_bytes": limit})
    else:
        cap = f"{limit // MEBIBYTE:,} MiB" if limit else "off"
        print_line(f"folder  {folder}")
        print_line(f"size    {size / MEBIBYTE:,.1f} MiB in {counted(count, 'file')}")
        print_line(f"cap     {cap} ({SIZE_VARIABLE})")
    return 0


def _contents() -> tuple[int, int]:
    from unspool.storage.cache import cached_files

    sizes = [status.st_size for _, status in cached_files()]
    return len(sizes), sum(sizes)


COMMANDS = (cache,)
