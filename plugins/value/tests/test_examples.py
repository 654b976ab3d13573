def test_on_baird_only_td_diverges_and_the_others_near_no_error(example):
    """The exact projected Bellman error starts at 8.2."""
    td, gtd2, tdc = example("baird")
    assert td[-1] == "diverged"
    assert max(float(gtd2[-1]), float(tdc[-1])) < 0.15


def test_a_few_trees_drive_the_car_up_the_hill(example):
    first, *_, last = (float(line[-1]) for line in example("car_on_the_hill"))
    assert last > max(first, 0.1)
