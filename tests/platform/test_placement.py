from hypothesis import assume, given
from hypothesis import strategies as st

from rual_platform.execution.resources import plan_placement
from rual_platform.runs.request import Resources

HEAD, GPU_NODE = {"CPU": 32}, {"CPU": 8, "GPU": 2}
NODES = st.lists(st.fixed_dictionaries({"CPU": st.integers(0, 16), "GPU": st.integers(0, 4)}))


def test_placement_uses_cluster_gpus_and_shares_them_when_frozen():
    nodes = [HEAD, GPU_NODE]
    assert plan_placement(Resources(), nodes, finetune=True).count_slots(nodes) == 2
    assert plan_placement(Resources(), nodes, finetune=False).count_slots(nodes) == 8
    assert plan_placement(Resources(workers=2), nodes, finetune=False).worker_resources == {
        "CPU": 1,
        "GPU": 1,
    }
    assert plan_placement(Resources(gpus=0), nodes, finetune=False).count_slots(nodes) == 40


def test_gpu_fraction_never_spans_two_gpus():
    assert (
        plan_placement(Resources(gpus=0.6), [GPU_NODE], finetune=False).count_slots([GPU_NODE]) == 2
    )


def test_shortage_message_lists_cluster_resources():
    assert "Ray has 32 CPU and 0 GPU" in plan_placement(
        Resources(gpus=1), [HEAD], True
    ).describe_shortage([HEAD])


@given(NODES, st.integers(1, 4), st.sampled_from([None, 0, 0.1, 0.3, 1]), st.booleans())
def test_slots_never_exceed_cluster_resources(nodes, workers, gpus, finetune):
    assume(workers == 1 or gpus in (None, 0, 1))
    placement = plan_placement(Resources(workers, gpus), nodes, finetune)
    for resource, amount in placement.worker_resources.items():
        assert (
            placement.count_slots(nodes) * workers * amount
            <= sum(node[resource] for node in nodes) + 1e-6
        )
