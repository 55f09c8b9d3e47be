import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from tests.interop import bridged
from tests.interop.bridged import LAYER, LOSS, WAVE, C, W, X

jax = pytest.importorskip("jax")
jnp = jax.numpy
enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
loss, layer, wave = (partial(f, jnp) for f in (bridged.loss, bridged.layer, bridged.wave))


def use_x64(flag):
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", flag)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.fixture(params=[False, True], ids=["32 bits", "64 bits"])
def either_width(request):
    yield from use_x64(request.param)


@pytest.fixture
def x64():
    yield from use_x64(True)


def close(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        tolerance = 1e-12 if b.dtype == np.float64 else 1e-4
        assert isinstance(a, jax.Array)
        assert_allclose(a, b, rtol=tolerance, atol=tolerance / 10, strict=True)


USUAL = {
    "call": lambda f: f,
    "grad": lambda f: jax.value_and_grad(f, (0, 1, 2)),
    "jvp": lambda f: lambda *args: jax.jvp(f, args, args),
    "hessian": jax.hessian,
    "vmap": lambda f: lambda w, X, c: jax.vmap(jax.grad(f), (None, 1, None))(w, X[None], c),
}
RARE = {
    "forward over forward": lambda f: jax.jacfwd(jax.jacfwd(f)),
    "reverse over forward": lambda f: jax.jacrev(jax.jacfwd(f)),
    "third order": lambda f: jax.jacrev(jax.hessian(f)),
    "gradient of a jitted map": lambda f: jax.grad(
        lambda w, X, c: jax.jit(jax.vmap(f, (0, None, None)))(X * w, X, c).sum()
    ),
    "transpose of a mapped jvp": lambda f: (
        lambda w, X, c: jax.linear_transpose(
            jax.vmap(jax.linearize(lambda w: f(w, X, c), w)[1]), X
        )(X[:, 0])
    ),
    "gradient of a loop": lambda f: jax.grad(
        lambda w, X, c: jax.lax.scan(lambda c, _: (jax.checkpoint(f)(w, X, c) / 9, c), c, length=3)[
            0
        ]
    ),
}


@pytest.mark.parametrize("name", USUAL)
def test_transformations_agree_with_jax(name, either_width):
    args = [jnp.asarray(array) for array in (W, X, C)]
    ours, expected = USUAL[name](LOSS.to_jax()), jax.jit(USUAL[name](loss))(*args)
    close(ours(*args), expected)
    close(jax.jit(ours)(*args), expected)


@pytest.mark.parametrize("name", RARE)
def test_transformations_compose(name, x64):
    close(jax.jit(RARE[name](LOSS.to_jax()))(W, X, C), jax.jit(RARE[name](loss))(W, X, C))


def test_64_bits_for_one_block_lose_nothing_on_other_threads():
    data = np.tile(X, (200, 1))
    # With enough work around it, the callback runs on one of XLA's threads.
    busy = lambda f: jax.jit(jax.value_and_grad(lambda w, X: f(w, jnp.sin(X @ X.T) @ X / 500, 0.7)))
    with enable_x64(True):
        close(busy(LOSS.to_jax())(W, data), busy(loss)(W, data))


def test_float32_arrays_stay_float32_beside_python_numbers(x64):
    w, data = W.astype(np.float32), X.astype(np.float32)
    close(jax.jit(LAYER.to_jax())(w, data, 0.7), layer(w, data, 0.7))
    assert WAVE.to_jax()(1, 2).dtype == np.float64


def test_scalar_inputs_broadcast_and_their_gradients_are_summed(x64):
    both = lambda f: jax.jit(jax.value_and_grad(lambda *args: jnp.sum(f(*args) ** 2), (0, 1)))
    for args in (X[:, :1], W), (C, X), (W[:0], C):
        close(both(WAVE.to_jax())(*args), both(wave)(*args))
    close(WAVE.vjp().to_jax()(X[:, :1], W, X), jax.vjp(wave, X[:, :1], W)[1](X))


def test_dicts_integers_keywords_and_several_outputs(either_width):
    f, p = bridged.PICKED.to_jax(), {"s": 2.0, "v": jnp.array([1.0, 5.0, 3.0])}
    step = jax.jit(jax.grad(lambda p, at: tuple(f(p, at=at).values()), has_aux=True))
    gradient, (largest, positive) = step(p, jnp.array([0, 2, 2]))
    assert (gradient["s"], gradient["v"].tolist()) == (19, [4, 0, 24])
    assert (largest, largest.dtype) == (1, jnp.asarray(1).dtype)
    assert positive.tolist() == [False, True, True]


def test_bound_data_and_lists_of_tracers(x64):
    f = pickle.loads(pickle.dumps(LOSS.bind(X=X, c=0.7).to_jax()))
    close(jax.jit(jax.grad(lambda w: f([*w])))(W), jax.grad(loss)(W, X, C))
    close(jax.jacrev(WAVE.bind(t=W).to_jax())(0.7), jax.jacrev(wave)(0.7, W))


def test_a_size_may_be_traced_unless_it_decides_a_shape():
    assert jax.jit(jax.grad(bridged.SERIES.to_jax()))(2.0, 3) == 1 + 4 + 12
    ramp = bridged.RAMP.to_jax()
    assert jax.jit(ramp, static_argnames="n")(2.0, n=3).tolist() == [0, 2, 4]
    with pytest.raises(sg.InputError, match=r"n decides a shape.*static_argnums"):
        jax.jit(ramp)(2.0, 3)


def test_an_unused_output_does_not_spoil_the_gradient():
    assert jax.grad(lambda x: bridged.ROOT_AND_SQUARE.to_jax()(x)[1])(0.0) == 1


def test_a_black_box_has_its_own_derivative_and_no_second(x64):
    f = bridged.BOX.to_jax()
    assert_allclose(jax.jit(jax.vmap(jax.grad(f)))(X), 3 * X**2)
    assert_allclose(jax.jvp(f, (W,), (W,))[1], np.sum(3 * W**3))
    for second in (
        jax.hessian(f),
        jax.jit(jax.jacfwd(jax.jacfwd(f))),
        jax.jit(jax.grad(lambda w: jax.grad(f)(w)[0])),
    ):
        with pytest.raises(sg.UnsupportedError):
            second(W)


def test_bad_arguments_are_named_while_tracing():
    f = jax.jit(LOSS.to_jax())
    with pytest.raises(sg.ShapeError, match=r"X must have shape \(n, d\)"):
        f(W[:2], X, C)
    with pytest.raises(sg.InputError, match="w must hold real numbers"):
        f(W * 1j, X, C)
    with pytest.raises(sg.InputError, match="at must hold integers"):
        jax.jit(bridged.PICKED.to_jax())({"v": W, "s": C}, W)


def test_an_index_out_of_range_fails_the_call():
    f, args = bridged.PICKED.to_jax(), ({"v": W, "s": C}, np.array([3]))
    with pytest.raises(IndexError):
        f(*args)
    with pytest.raises(jax.errors.JaxRuntimeError, match="An index is out of range for v"):
        jax.block_until_ready(jax.jit(f)(*args))


def test_an_integer_is_never_cut_to_32_bits():
    pick = sg.trace(lambda x, i: x[i], x="n", i=sg.array("i", "m", int)).to_jax()
    large = sg.trace(lambda k: k * 2**20, k=sg.array("k", (), int)).to_jax()
    with enable_x64(False):
        for at in np.array([2**32 + 1]), [jnp.array(0), 2**32 + 1]:
            with pytest.raises(sg.InputError, match="i holds an integer beyond 32 bits"):
                pick(W, at)
        with pytest.raises(sg.InputError, match="beyond 32 bits"):
            large(2**12)
        with pytest.raises(jax.errors.JaxRuntimeError, match="beyond 32 bits"):
            jax.jit(large)(2**12).block_until_ready()
        assert pick([jnp.array(1.0), 2**40], [1]).tolist() == [2**40]
