from mmsgg.config.differences import changes, differences, flattened

OLD = {"head": {"type": "A", "width": 4}, "steps": [{"scale": (64, 64)}], "seed": 0, "off": None}
NEW = {"head": {"type": "B", "depth": 2}, "steps": [{"scale": [32, 32]}]}


def test_changes_name_both_values_and_skip_a_replaced_parts_arguments():
    assert changes(OLD, NEW) == [
        "head.type was A, and is B",
        "head.depth was None, and is 2",
        "steps.0.scale was [64, 64], and is [32, 32]",
        "seed was 0, and is None",
    ]
    assert differences(flattened(OLD), flattened(NEW))[2:] == ["steps.0.scale=[32, 32]", "no seed"]


def test_a_tuple_equals_a_list():
    assert changes({"scale": (1, 2)}, {"scale": [1, 2]}) == []
