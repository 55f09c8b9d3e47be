import copy
import inspect
import pickle
import shutil
from functools import partial

import numpy as np
import pytest

import symgrad as sg
from symgrad.interop.primitive import Primitive
from tests.interop import bridged
from tests.interop.bridged import LAYER, LOSS, WAVE, C, W, X

torch = pytest.importorskip("torch")
close, func = torch.testing.assert_close, torch.func
# PyTorch's compiler and its forward mode use parts of PyTorch that it has deprecated.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:torch", "ignore::FutureWarning:torch"
)
loss, layer, wave = (partial(f, torch) for f in (bridged.loss, bridged.layer, bridged.wave))


def leaves(*arrays, dtype=torch.float64):
    return tuple(torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays)


def test_functionalize_composes_with_the_other_transformations():
    def changing(f):
        def run(w, x, c):
            own = w.clone()
            own *= 2
            return f(own, x, c).mul_(3).sum()

        return run

    args = [x.detach() for x in leaves(W, X, C)]
    ours, theirs = changing(LAYER.to_torch()), changing(layer)
    close(func.functionalize(ours)(*args), theirs(*args))
    close(func.grad(func.functionalize(ours))(*args), func.grad(theirs)(*args))
    close(func.functionalize(func.grad(ours))(*args), func.grad(theirs)(*args))


def test_gradcheck_and_gradgradcheck_pass():
    args = leaves(W, X, C)
    assert torch.autograd.gradcheck(LAYER.to_torch(), args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(LAYER.to_torch(), args, check_fwd_over_rev=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_values_and_gradients_are_pytorchs_own_in_its_precision(dtype):
    args = leaves(W, X, C, dtype=dtype)
    ours, theirs = LAYER.to_torch()(*args), layer(*args)
    close(ours, theirs)
    close(torch.autograd.grad(ours.sum(), args), torch.autograd.grad(theirs.sum(), args))


def test_precision_follows_arrays_and_then_scalar_tensors():
    f, single, double = WAVE.to_torch(), torch.ones(2), torch.ones(2, dtype=torch.float64)
    assert f(single, 2.0).dtype == f(single, double[0]).dtype == torch.float32
    assert f(single[0], 2).dtype == f(single.bfloat16(), torch.arange(2)).dtype == torch.float32
    assert f(single, double).dtype == f(single, np.ones(2)).dtype == f(1, 2).dtype == torch.float64


TRANSFORMS = {
    "grad": func.grad,
    "hessian": func.hessian,
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f)),
    "reverse over reverse": lambda f: func.jacrev(func.jacrev(f)),
    "third order": lambda f: func.jacfwd(func.jacrev(func.jacrev(f))),
    "per-sample gradients": lambda f: (
        lambda w, X, c: func.vmap(func.grad(f), (None, 1, None))(w, X[None], c)
    ),
    "gradient of nested maps": lambda f: func.grad(
        lambda w, X, c: func.vmap(func.vmap(f, (0, None, None)), (None, None, 0))(X * w, X, w).sum()
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_function_transforms_agree_with_pytorch(name):
    args = [torch.tensor(array) for array in (W, X, C)]
    close(TRANSFORMS[name](LOSS.to_torch())(*args), TRANSFORMS[name](loss)(*args))


def test_nested_forward_mode_is_refused_and_never_zero():
    f, a = WAVE.to_torch(), torch.tensor(0.5)
    for inner in f, func.grad(f):
        with pytest.raises(sg.UnsupportedError, match="jacfwd"):
            func.jacfwd(func.jacfwd(inner))(a, 2.0)
    with pytest.raises(sg.UnsupportedError, match="jacfwd"):
        func.jacfwd(func.jacrev(func.jacfwd(f)))(a, 2.0)


def test_scalar_inputs_broadcast_and_their_gradients_are_summed():
    for args in leaves(X[:, :1], W), leaves(C, X), leaves(W[:0], C):
        ours, theirs = WAVE.to_torch()(*args), wave(*args)
        close(ours, theirs)
        close(torch.autograd.grad(ours.sum(), args), torch.autograd.grad(theirs.sum(), args))


def test_a_vjp_keeps_the_shapes_of_its_arguments():
    a, t, cotangent = args = leaves(X[:, :1], W, X)
    expected = torch.autograd.grad(wave(a, t), (a, t), cotangent)
    close(WAVE.vjp().to_torch()(*args), expected)
    close(WAVE.vjp(["a", "t"]).to_torch()(*args), torch.cat([x.ravel() for x in expected]))


def test_dicts_integers_keywords_and_several_outputs():
    f, (v, s) = bridged.PICKED.to_torch(), leaves([1.0, 5.0, 3.0], 2.0)
    assert inspect.signature(f) == inspect.signature(bridged.PICKED)
    for at in [0, 2, 2], torch.tensor([0, 2, 2], dtype=torch.int32):
        out = f({"s": s, "v": v}, at=at)
        close(out["more"], (torch.tensor(1), torch.tensor([False, True, True])))
        close(torch.autograd.grad(out["sum"], (v, s)), leaves([4, 0, 24], 19))
    with pytest.raises(IndexError):
        f({"s": s, "v": v}, [3])


def test_a_list_of_tensors_keeps_their_gradients():
    w, data, c = leaves(W, X, C)
    ours = LOSS.to_torch()([w[0], W[1], w[2]], X, 0.7)
    expected = torch.autograd.grad(loss(w, data, c), w)[0] * torch.tensor([1, 0, 1])
    close(torch.autograd.grad(ours, w)[0], expected)


def test_bound_data_also_where_it_is_broadcast():
    w, data, c = leaves(W, X, C)
    close(func.grad(LOSS.bind(X=X, c=0.7).to_torch())(w), func.grad(loss)(w, data, c))
    f = WAVE.bind(t=W).to_torch()
    for a in c, data[:, :1]:
        close(func.jacrev(f)(a), func.jacrev(wave)(a, w))


def test_integers_that_are_sizes():
    [x] = leaves(2.0)
    for n in 3, torch.tensor(3):
        assert func.grad(bridged.SERIES.to_torch())(x, n) == 1 + 4 + 12
        assert bridged.RAMP.to_torch()(x, n).tolist() == [0, 2, 4]
    with pytest.raises(sg.ShapeError, match="n is a size"):
        func.vmap(bridged.SERIES.to_torch(), (None, 0))(x, torch.arange(3))


def test_an_unused_output_does_not_spoil_the_gradient():
    [x] = leaves(0.0)
    assert torch.autograd.grad(bridged.ROOT_AND_SQUARE.to_torch()(x)[1], x)[0] == 1


def test_a_black_box_has_its_own_derivative_and_no_second():
    f, [w] = bridged.BOX.to_torch(), leaves(W)
    assert torch.autograd.gradcheck(f, w)
    close(func.vmap(func.grad(f))(torch.tensor(X)), torch.tensor(3 * X**2))
    with pytest.raises(sg.UnsupportedError):
        func.jacrev(func.grad(f))(w)


def test_contiguous_tensors_are_not_copied_and_results_are_fresh(monkeypatch):
    seen, f = [], sg.trace(lambda x: x, x=("m", "n")).to_torch()
    [x] = leaves(X)
    f(x)
    monkeypatch.setattr(
        Primitive, "run", lambda *args, run=Primitive.run: seen.append(args) or run(*args)
    )
    assert f(x).data_ptr() != x.data_ptr()
    operation, [array] = seen[0]
    call = lambda x: seen.append(x) or x.copy()
    monkeypatch.setattr(operation, "_call", call)
    f(x)
    assert array.ctypes.data == seen[-1].ctypes.data == x.data_ptr()
    monkeypatch.undo()
    close(f(x.T), x.T)


def test_an_input_changed_before_the_backward_pass_is_noticed():
    [w] = leaves(W)
    scaled = w * 2
    out = WAVE.to_torch()(scaled, 1.0)
    scaled += 1
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_bad_arguments_are_named():
    f, (w, data, c) = LOSS.to_torch(), leaves(W, X, C)
    with pytest.raises(sg.UnsupportedError, match=r"X is on the device meta.*X\.cpu\(\)"):
        f(w, data.to("meta"), c)
    with pytest.raises(sg.InputError, match="w must hold real numbers"):
        f(w * 1j, data, c)
    with pytest.raises(sg.InputError, match="X must be a plain dense"):
        f(w, data.to_sparse(), c)
    with pytest.raises(sg.ShapeError, match=r"X must have shape \(n, d\)"):
        f(w[:2], data, c)
    with pytest.raises(sg.InputError, match="at must hold integers"):
        bridged.PICKED.to_torch()({"v": w, "s": c}, w)


class Model(torch.nn.Module):
    def __init__(self, layer, wave):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor(W, dtype=torch.float32))
        self.layer, self.wave = layer, wave

    def forward(self, data, t):
        return self.wave(self.layer(self.w * 2, data, c=self.w[0]), t).sum()


def agrees_when_compiled(backend, calls):
    ours, theirs = Model(LAYER.to_torch(), WAVE.to_torch()), Model(layer, wave)
    torch.compiler.reset()
    compiled = torch.compile(ours, backend=backend, fullgraph=True)
    for rows, t in calls:
        data = torch.linspace(-1, 1, 3 * rows).reshape(rows, 3)
        a, b = compiled(data, t), theirs(data, t)
        close((a, *torch.autograd.grad(a, ours.w)), (b, *torch.autograd.grad(b, theirs.w)))


def test_a_module_compiles_as_one_graph_for_all_lengths():
    # More lengths than PyTorch would compile again for.
    agrees_when_compiled("aot_eager", [(2, 0.5), *[(rows, 1.5) for rows in range(3, 15)]])


def test_a_module_compiles_with_the_default_backend(tmp_path, monkeypatch):
    if not (shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("PyTorch needs a C++ compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    agrees_when_compiled("inductor", [(5, 0.5)])


def test_compiled_code_tells_functions_apart_and_returns_dicts():
    torch.compiler.reset()
    apply = torch.compile(lambda f, *args: f(*args), backend="aot_eager", fullgraph=True)
    x = torch.tensor([1.0, 2.0])
    for factor in 2, 3:
        f = sg.trace(lambda p: {"y": p["x"][1:] * factor}, p={"x": "n"})  # noqa: B023
        close(apply(f.to_torch(), {"x": x}), {"y": x[1:] * factor})


def test_a_module_can_be_copied_and_pickled():
    model, data = Model(LAYER.to_torch(), WAVE.to_torch()), torch.ones(2, 3)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        close(twin(data, 0.5), model(data, 0.5))


def test_an_index_is_no_mask_and_does_not_turn_negative():
    pick = sg.trace(lambda x, i: x[i], x="n", i=sg.array("i", "m", int)).to_torch()
    for mask in W > 0, torch.tensor(W > 0):
        with pytest.raises(sg.InputError, match="holds Booleans"):
            pick(W, mask)
    with pytest.raises(sg.InputError, match="does not fit"):
        pick(W, torch.tensor([2**64 - 1], dtype=torch.uint64))


def test_compiled_code_follows_numbers_inside_a_dict():
    torch.compiler.reset()
    f = sg.trace(lambda p: p["a"] * p["x"], p={"a": (), "x": "n"}).to_torch()
    scaled = torch.compile(lambda a, x: f({"a": a, "x": x}), backend="aot_eager", fullgraph=True)
    assert [scaled(a, torch.ones(1)).item() for a in (1.0, 2.0, 3.0)] == [1, 2, 3]
