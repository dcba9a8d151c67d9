"""The status page, over a shop that goes on selling until it is interrupted."""

import math
import random
import time
from contextlib import closing, suppress

from cdc_engine.demo.opening import Shop, open_shop
from cdc_engine.web.address import listen

_CITIES = ("Lisbon", "Oslo", "Porto", "Vienna")
_PAUSE = 0.5


def show(address: str) -> None:
    with (
        closing(listen(address)) as listener,
        open_shop(listener.socket) as (shop, _, replicator),
        suppress(KeyboardInterrupt),
    ):
        print(f"\nThe status page is at {listener.url}\nOrders keep coming in. Press Ctrl-C to end.", flush=True)
        opened = time.monotonic()
        while not replicator.done():
            _trade(shop, time.monotonic() - opened)
            time.sleep(_PAUSE)
        replicator.result()


def _trade(shop: Shop, seconds: float) -> None:
    """Business comes in waves, so that the charts have something to show."""
    shop.execute("call place_orders(%s)", [round(14 + 6 * math.sin(seconds / 9) + 4 * math.sin(seconds / 31))])
    if random.random() < 0.02:
        shop.execute("update customers set city = %s where id = %s", [random.choice(_CITIES), random.randint(1, 4)])
