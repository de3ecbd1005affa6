"""Places an order for each number on standard input, and learns when it has been shipped."""

import sys
from threading import Lock, Thread

from shop import consume, publish

printing = Lock()


def say(text: str) -> None:
    with printing:
        print(text, flush=True)


def confirm(shipment: dict) -> None:
    say(f"order {shipment['order']} is on its way in parcel {shipment['parcel']}")


Thread(target=consume, args=["orders", confirm], daemon=True).start()
for line in sys.stdin:
    order = int(line)
    say(f"placing order {order}")
    publish("shop.orders", "OrderPlaced", {"order": order})
