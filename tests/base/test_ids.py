import uuid

from keepq.base.ids import new_id

SHAPE = "xxxxxxxx-xxxx-4xxx-vxxx-xxxxxxxxxxxx"


def test_ids_are_random_uuids_in_their_usual_form():
    ids = [new_id() for _ in range(2000)]
    assert ids == [str(uuid.UUID(each, version=4)) for each in ids]
    assert len(set(ids)) == len(ids)
    digits_seen = [len(set(column)) for column in zip(*ids, strict=True)]
    assert digits_seen == [{"x": 16, "v": 4}.get(mark, 1) for mark in SHAPE]
