import uuid

from keepq.model.ids import new_id


def test_ids_are_distinct_random_uuids_in_the_usual_form():
    ids = {new_id() for _ in range(500)}
    assert len(ids) == 500
    assert all(str(uuid.UUID(each, version=4)) == each for each in ids)
    assert {each[19] for each in ids} == set("89ab")
