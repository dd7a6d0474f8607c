"""The memory policy, case by case. Every budget is 100."""

from inference.host.allowances import plan_allowances
from inference.host.residency import plan_residency
from inference.host.usage import RunnerUsage, ceiling

BUDGET = 100


def idle(name, weights, allowance=None, **more):
    allowance = weights + more.get("kv", 0) if allowance is None else allowance
    return RunnerUsage(
        **{"name": name, "weights": weights, "allowance": allowance, "applied": allowance, **more}
    )


def running(name, weights, kv=1, **more):
    return idle(name, weights, kv=kv, busy=True, running=True, **more)


def newcomer(name, wanted, **more):
    return RunnerUsage(
        **{"name": name, "wanted": wanted, "ready": False, "busy": True, "in_time_slice": True, **more}
    )


def names(usages):
    return sorted(usage.name for usage in usages)


def residency(*usages):
    return plan_residency(BUDGET, usages)


def allowances(*usages, leaving=0):
    return plan_allowances(BUDGET, usages, residency(*usages).promised, leaving)


def test_a_newcomer_gets_its_weights_and_no_more():
    assert allowances(newcomer("a", 30)) == {"a": 30}


def test_a_lone_model_gets_the_whole_budget():
    assert allowances(idle("a", 30)) == {"a": 100}


def test_small_changes_in_use_move_no_allowance():
    assert allowances(running("a", 10, kv=9, allowance=50), idle("b", 10, allowance=50)) == {}


def test_memory_is_not_given_away_until_its_holder_confirms():
    assert allowances(idle("a", 30, allowance=100), newcomer("b", 40)) == {"a": 60}
    assert allowances(idle("a", 30, allowance=60, applied=100), newcomer("b", 40)) == {}
    assert allowances(idle("a", 30, allowance=60), newcomer("b", 40)) == {"b": 40}


def test_memory_is_not_given_away_while_replies_still_use_it():
    assert allowances(running("a", 30, kv=50, allowance=60), newcomer("b", 40)) == {}


def test_memory_is_not_given_away_until_an_evicted_runner_has_exited():
    assert allowances(newcomer("b", 60), leaving=60) == {}


def test_a_prefix_cache_is_shed_before_any_model_is_evicted():
    usages = idle("a", 30, allowance=100, cache=70), newcomer("b", 60)
    assert residency(*usages).evict == []
    assert allowances(*usages) == {"a": 40}


def test_a_cache_in_use_is_kept_in_preference_to_a_neighbours_slack():
    assert allowances(idle("a", 10, cache=60, allowance=70), idle("b", 10)) == {"a": 80, "b": 20}


def test_memory_that_running_replies_asked_for_early_is_not_taken_back_as_slack():
    assert allowances(running("a", 10, kv=20, allowance=50), idle("b", 10, cache=40, allowance=50)) == {}


def test_busy_models_split_scarce_kv_evenly():
    hog = running("a", 10, kv=75, wanted=90)
    assert allowances(hog, running("b", 10, kv=5, wanted=70))["a"] == 50


def test_a_blocked_model_squeezes_a_busy_one_without_evicting_it():
    usages = running("a", 10, kv=80), idle("b", 10, busy=True, wanted=70)
    assert residency(*usages).hold_back == []
    assert allowances(*usages) == {"a": 30}


def test_the_least_recently_used_model_makes_room():
    plan = residency(
        idle("a", 30, used_at=2), idle("b", 30, used_at=1), idle("c", 30, used_at=3), newcomer("d", 30)
    )
    assert names(plan.evict) == ["b"]


def test_a_small_model_is_spared_when_a_large_one_has_to_go_anyway():
    assert names(residency(idle("a", 5, used_at=1), idle("b", 80, used_at=2), newcomer("c", 60)).evict) == [
        "b"
    ]


def test_an_idle_model_makes_room_for_a_larger_batch():
    assert names(residency(idle("a", 50), running("b", 30, kv=15, wanted=60)).evict) == ["a"]


def test_nothing_is_evicted_for_a_want_that_cannot_be_met():
    assert residency(idle("a", 50), running("b", 30, kv=15, wanted=120)).evict == []


def test_nothing_is_evicted_for_a_model_that_nobody_waits_for():
    assert residency(idle("a", 60), newcomer("b", 60, busy=False)).evict == []


def test_a_busy_model_is_held_back_and_not_evicted():
    plan = residency(running("a", 60), newcomer("b", 60))
    assert (names(plan.hold_back), plan.evict, plan.promised) == (["a"], [], [])


def test_an_idle_model_goes_before_a_busy_one_is_held_back():
    plan = residency(running("a", 40, used_at=1), idle("b", 40, used_at=2), newcomer("c", 40))
    assert names(plan.hold_back) == names(plan.evict) == ["b"]


def test_a_model_that_has_just_loaded_gets_its_turn():
    plan = residency(idle("a", 60, in_time_slice=True), newcomer("b", 60))
    assert plan.hold_back == plan.evict == []


def test_a_pinned_model_stays_and_lowers_the_ceiling_of_others():
    usages = pinned, other = idle("a", 60, pinned=True), newcomer("b", 60)
    assert residency(*usages).hold_back == []
    assert (ceiling(BUDGET, pinned, usages), ceiling(BUDGET, other, usages)) == (100, 40)


def test_a_latecomer_may_pass_only_with_memory_that_the_first_does_not_count_on():
    usages = running("a", 50), newcomer("b", 80, waiting_since=1)
    assert names(residency(*usages, newcomer("c", 20, waiting_since=2)).promised) == ["c"]
    assert residency(*usages, newcomer("c", 21, waiting_since=2)).promised == []


def test_a_model_that_must_leave_still_gets_memory_to_finish():
    plan = residency(idle("a", 60, busy=True, wanted=70, waiting_since=2), newcomer("b", 60, waiting_since=1))
    assert names(plan.promised) == names(plan.hold_back) == ["a"]
    assert plan.evict == []


def test_of_two_models_that_block_each_other_the_later_gives_way():
    first, second = (idle(name, 45, busy=True, wanted=70, waiting_since=at) for at, name in enumerate("ab"))
    assert residency(first, second).evict == [second]


def test_a_model_with_only_flex_work_leaves_at_once_for_another():
    assert names(residency(running("night", 60, flex=True, in_time_slice=True), newcomer("b", 60)).evict) == [
        "night"
    ]


def test_flex_work_unloads_only_a_model_that_nobody_else_has_used_lately():
    night = newcomer("night", 60, flex=True)
    for other in (running("a", 60), idle("a", 60, lately_in_demand=True)):
        plan = residency(other, night)
        assert (plan.evict, plan.hold_back, plan.promised) == ([], [], [])
    assert names(residency(idle("a", 60), night).evict) == ["a"]


def test_flex_work_takes_no_memory_that_replies_use_and_gives_up_its_own():
    assert allowances(running("a", 10, kv=80), idle("night", 10, busy=True, wanted=70, flex=True)) == {}
    usages = running("a", 10, kv=40, wanted=80), running("night", 10, kv=40, flex=True)
    assert allowances(*usages) == {"night": 20}
