import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate

from trialwise import InputError, spiking
from trialwise.spiking.classification.architecture import build_classifier_network
from trialwise.spiking.classification.training import TASK_DEFAULTS

KEY = jax.random.key(0)
ONES = np.ones(2)


def sample_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def step_node(node, x, state, dt):
    """One Euler step of a node on one example, from the equations in NIR's documentation."""
    kind = type(node).__name__
    if kind in ("Affine", "Linear"):
        return node.weight @ x + getattr(node, "bias", 0)
    if kind == "Scale":
        return node.scale * x
    if kind == "Flatten":
        return x.ravel()
    if kind.startswith("Conv"):
        padding, stride = (
            np.broadcast_to(size, x.ndim - 1) for size in (node.padding, node.stride)
        )
        x = np.pad(x, [(0, 0), *((size, size) for size in padding)])
        y = np.array([correlate(x, w, "valid")[0] + b for w, b in zip(node.weight, node.bias)])  # noqa: B905
        return y[:, *(slice(None, None, size) for size in stride)]
    if kind.endswith("Pool2d"):  # 2 by 2
        sums = x.reshape(len(x), x.shape[1] // 2, 2, -1, 2).sum(axis=(2, 4))
        return sums / 4 if kind == "AvgPool2d" else sums
    if kind.startswith("Cuba"):
        x = state["i"] = state["i"] + dt / node.tau_syn * (node.w_in * x - state["i"])
    if kind == "IF":
        state["v"] = state["v"] + dt * node.r * x
    else:
        tau = node.tau_mem if kind.startswith("Cuba") else node.tau
        state["v"] = state["v"] + dt / tau * (node.v_leak - state["v"] + node.r * x)
    if not kind.endswith("F"):
        return state["v"]
    spikes = state["v"] > node.v_threshold
    state["v"] = np.where(spikes, node.v_reset, state["v"])
    return spikes.astype(float)


def simulate_graph(graph, sequence, dt):
    """Run nodes in their stored order, so that an edge from a later node is delayed by a step."""
    states = {name: {"i": 0, "v": 0} for name in graph.nodes}
    outputs, results = dict.fromkeys(graph.nodes, 0), []
    for outputs["input"] in sequence:
        for name, node in graph.nodes.items():
            x = sum(outputs[source] for source, target in graph.edges if target == name)
            if name == "output":
                results.append(x)
            elif name != "input":
                outputs[name] = step_node(node, x, states[name], dt)
    return np.array(results)


def assert_equivalent(network, graph, sequence, dt):
    expected = simulate_graph(graph, sequence, dt)
    assert expected.std() > 0
    np.testing.assert_allclose(network.run(sequence[:, None])[0][:, 0], expected, atol=1e-5)


def assert_round_trip(nir, network, sequence, path):
    graph = spiking.to_nir(network, dt=1e-3, input_shape=sequence.shape[1:])
    assert_equivalent(network, graph, sequence, 1e-3)
    nir.write(path, graph)
    nir.read(path)  # with NIR's type check, as other libraries read it
    imported = spiking.from_nir(path)
    assert_equivalent(imported, graph, sequence, 1e-3)
    return imported


@pytest.mark.parametrize(
    ("name", "recurrent"),
    [("LI", False), ("SLIEMA", False), ("LIB", False), ("LIB", True), ("SLIB", True)],
)
def test_export_matches_nir_equations_and_round_trips(nir, name, recurrent, tmp_path):
    weights = sample_noise(3, 3) if recurrent else None
    values = spiking.initial_values(name, 3)
    cell = spiking.layer(name, 3, reset="zero", recurrent_weights=weights, **values)
    network = spiking.Network([eqx.nn.Linear(2, 3, key=KEY), cell])
    imported = assert_round_trip(nir, network, 2 * sample_noise(60, 2), tmp_path / "graph.nir")
    assert imported.layers[0].kind.name == name


def test_convolutional_network_round_trips(nir, tmp_path):
    network = spiking.Network(
        [
            eqx.nn.Conv2d(2, 3, 3, stride=(2, 1), padding=1, key=KEY),
            spiking.layer("LIB", 3, dim=-3, reset="zero", **spiking.initial_values("LIB", 3)),
            eqx.nn.AvgPool2d(2, 2),
            jnp.ravel,
            eqx.nn.Linear(18, 2, key=KEY),
        ]
    )
    assert_round_trip(nir, network, sample_noise(9, 2, 8, 6), tmp_path / "2d.nir")
    network = spiking.Network([eqx.nn.Conv1d(2, 3, 3, padding=1, key=KEY)])
    assert_round_trip(nir, network, sample_noise(2, 2, 5), tmp_path / "1d.nir")


def test_default_classifier_is_exported_exactly(nir, trained):
    sequence = trained.sequences.examples[0]
    graph = spiking.to_nir(trained.model)
    expected = simulate_graph(graph, sequence, 1e-4)[-1]
    np.testing.assert_allclose(jax.nn.softmax(expected), trained.probabilities[0], atol=1e-4)
    # NIRTorch follows edges in order, and returns the output of the last node that it visits.
    targets = [target for source, target in graph.edges if source == "cubalif_1"]
    assert targets == ["recurrent_1", "li_2"]


@pytest.mark.parametrize("task", TASK_DEFAULTS)
def test_default_network_of_each_task_is_exportable(nir, task):
    data = {"task": task, "steps": 9, "features": 2, "step_labels": False, "seed": 0}
    network = build_classifier_network(TASK_DEFAULTS[task]._asdict() | data, 3)
    assert spiking.to_nir(network).nodes["output"].output_type["output"].tolist() == [3]


@pytest.mark.parametrize("threshold", [0.25, 1.0, 3.0])
def test_potential_at_threshold_fires_only_in_deterministic_layers(nir, threshold):
    x = np.full((3, 1), threshold)
    node = nir.LIF(*(np.array([value]) for value in (2.0, 2.0, 0.0, threshold)))
    imported = spiking.from_nir(nir.NIRGraph.from_list(node), dt=1)
    assert imported.run(x[:, None])[0].ravel().tolist() == [0, 1, 0]
    graph = spiking.to_nir(spiking.layer("LIB", 1, reset="zero", threshold=threshold))
    assert simulate_graph(graph, x, 1e-4).all()
    assert spiking.from_nir(graph).run(x[:, None])[0].all()


def test_import_of_scalar_parameters_after_leading_flatten(nir, tmp_path):
    nodes = [
        nir.Flatten(np.array([2, 3]), start_dim=0),
        nir.Affine(sample_noise(2, 6), ONES),
        nir.LIF(*map(np.float64, (4.0, 3.0, 0.2, 1.0))),
        nir.Scale(np.array([2.0, 3])),
        nir.LI(tau=np.array([2.0, 5]), r=np.array([3.0, -1]), v_leak=np.array([0.5, 0])),
    ]
    graph = nir.NIRGraph.from_list(*nodes, type_check=False)
    nir.write(tmp_path / "graph.nir", graph, compression=None)  # HDF5 cannot compress scalars
    network = spiking.from_nir(tmp_path / "graph.nir", dt=1)
    assert_equivalent(network, graph, sample_noise(30, 2, 3), 1)


def test_import_of_sum_pooling_and_per_pixel_thresholds(nir):
    shape = (2, 2, 2)
    nodes = [
        nir.Input(np.array([2, 4, 4])),
        nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])),
        nir.IF(np.full(shape, 2.0), np.arange(1.0, 9).reshape(shape)),
    ]
    graph = nir.NIRGraph.from_list(*nodes, nir.Output(np.array(shape)))
    assert_equivalent(spiking.from_nir(graph, dt=0.5), graph, sample_noise(20, 2, 4, 4) + 0.3, 0.5)


def test_import_of_recurrent_subgraph(nir):
    chain = nir.NIRGraph.from_list(nir.CubaLIF(2 * ONES, 3 * ONES, 4 * ONES, 0 * ONES, ONES))
    loop = [("cubalif", "loop"), ("loop", "cubalif")]
    weights = nir.Affine(np.array([[0.5, -2], [1.5, 0]]), 0 * ONES)
    recurrent = nir.NIRGraph(chain.nodes | {"loop": weights}, chain.edges + loop)
    outer = nir.NIRGraph.from_list(nir.Input(np.array([2])), recurrent, nir.Output(np.array([2])))
    assert_equivalent(spiking.from_nir(outer, dt=1), recurrent, sample_noise(40, 2) + 0.5, 1)


def test_subtractive_reset_is_imported_from_metadata_or_on_request(nir):
    graph = nir.NIRGraph.from_list(nir.LIF(10 * ONES, 10 * ONES, 0 * ONES, ONES))
    x = np.full((4, 1, 2), 0.8)

    def run_graph(**options):
        return spiking.from_nir(graph, dt=1, **options).run(x)[0][:, 0, 0].tolist()

    assert run_graph() == [0, 1, 0, 1]
    assert run_graph(change_reset=True) == [0, 1, 1, 1]
    graph.nodes["lif"].metadata = {"reset": "subtract"}
    assert run_graph() == [0, 1, 1, 1]


@pytest.mark.usefixtures("nir")
def test_export_rejects_what_nir_cannot_express():
    for stage, message in [
        (spiking.layer("DLI", 2), "no neuron like DLI"),
        (spiking.layer("LIB", 2), "reset='zero'"),
        (spiking.layer("LIB", 2, reset="zero", adaptation="current"), "no adaptive neuron"),
        (spiking.layer("LIB", 2, reset="zero", spike_fn="smooth"), "no smooth spikes"),
        (spiking.Network([spiking.layer("LI", 2)], residual=True), "residual"),
        (spiking.Network([spiking.layer("LI", 2), jnp.tanh]), "tanh.* cannot be exported"),
        (spiking.Network([jnp.ravel]), "Pass `input_shape`"),
    ]:
        with pytest.raises(InputError, match=message):
            spiking.to_nir(stage)


def test_import_rejects_unsupported_graphs(nir, tmp_path):
    graph = nir.NIRGraph.from_list(nir.LIF(2 * ONES, ONES, 0 * ONES, ONES))
    (tmp_path / "bad.nir").write_text("no")
    for source, dt, message in [
        (graph, None, "Pass `dt`"),
        (graph, 3, "above 3"),
        (nir.NIRGraph(graph.nodes, [*graph.edges, ("lif", "lif")]), 1, "loops"),
        (nir.NIRGraph.from_list(nir.Delay(ONES)), 1, "is a Delay"),
        (nir.NIRGraph.from_list(nir.LIF(2 * ONES, ONES, ONES, ONES, ONES)), 1, "v_reset"),
        (tmp_path / "bad.nir", 1, "not a NIR file"),
        (tmp_path / "missing.nir", 1, "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            spiking.from_nir(source, dt=dt)
