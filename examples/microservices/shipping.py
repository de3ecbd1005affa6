"""Ships each order that is placed, and announces the parcel."""

from shop import consume, publish


def ship(placed: dict) -> None:
    order = placed["order"]
    print(f"shipping order {order}", flush=True)
    # The parcel follows from the order, so handling an event twice makes no second one.
    publish("shop.shipping", "OrderShipped", {"order": order, "parcel": f"P-{order:04}"})


consume("shipping", ship)
