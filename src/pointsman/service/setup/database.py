"""From a database's URL to an upstream, and what Pointsman needs inside that database."""

import asyncio
from collections.abc import Callable
from itertools import count
from pathlib import Path

from pointsman.config.load import load_config
from pointsman.config.upstreams import UpstreamSpec
from pointsman.rules.errors import BadInput
from pointsman.service.setup.servers import Secrets, Upstreams, literal
from pointsman.upstreams.sql.database import SQLITE, Failed, open_database


async def set_up_database(
    url: str, config: Path, secrets: Secrets, may_add: bool, confirm: Callable[[list[str]], None]
) -> Upstreams:
    """Create what is missing, once `confirm` has returned. A database that the file has gives no upstream."""
    folder = config.absolute().parent
    if url.startswith(SQLITE) and Path.cwd() != folder:  # in the file, a path starts at the file's folder
        url = SQLITE + str(Path(url.removeprefix(SQLITE)).expanduser().absolute())
    old = load_config(config) if config.exists() else None
    present = old.spec.upstreams if old else {}
    is_known = old is not None and any(
        each.sql and old.upstream(name).sql == url for name, each in present.items()
    )
    database = open_database(url, folder)
    try:
        if (is_known or may_add) and (missing := await asyncio.to_thread(database.missing)):
            confirm(missing)
            await asyncio.to_thread(database.install)
    except Failed as error:
        raise BadInput(f"The database could not be set up. {str(error).rstrip('.')}.") from None
    finally:
        database.close()
    if is_known:
        return {}
    name = next(each for n in count(1) if (each := f"db{n if n > 1 else ''}") not in present)
    return {name: UpstreamSpec(sql=literal(url) if url.startswith(SQLITE) else secrets.url(name, url))}
