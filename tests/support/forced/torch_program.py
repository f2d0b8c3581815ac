"""Steps an env inside each of torch's tracers, transforms, modes and hooks, with every odd kind of tensor alive."""

import contextlib
import hashlib
import io
import threading
import warnings

import torch
from scenarios import main, scenario, step
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
seen_by_subclasses = []


class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        seen_by_subclasses.append(function)
        return super().__torch_function__(function, types, args, kwargs)


class Wrapped(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        seen_by_subclasses.append(function)
        raise NotImplementedError


def odd_tensors():
    changed = torch.ones(4, requires_grad=True) * 2
    stale_views = changed.chunk(2), changed[1:]
    with torch.no_grad():
        view_without_grad = changed[:2]
    changed.clamp_(-1, 1)
    shrunk = torch.ones(3000, 1000)
    shrunk.untyped_storage().resize_(8)
    with torch.inference_mode():
        inferred = torch.ones(3)
    retained = torch.ones(3, requires_grad=True) * 3
    retained.retain_grad()
    retained.sum().backward()
    return {
        "stale": (stale_views, view_without_grad),
        "graphs": ((torch.randn(8, 8, requires_grad=True).tanh() * 2).sum(), retained),
        "layouts": (torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr(), torch.ones(2, 2).to_mkldnn()),
        "nested": torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
        "no data": (torch.empty(9, device="meta"), torch.nn.UninitializedParameter(), torch.empty(0), shrunk),
        "subclasses": (torch.ones(3).as_subclass(Loud), torch.Tensor._make_wrapper_subclass(Wrapped, (5,))),
        "others": (inferred, torch.ones([2] * 7), torch.ones([1] * 12), torch.ones(2, dtype=torch.cfloat).conj()),
    }


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    kept = odd_tensors()


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Linear(4, 16), torch.nn.Linear(16, 2)

    def forward(self, x):
        return self.head(step(self.body(x).tanh()[:, :16]))


policy, batch = Policy(), torch.randn(3, 4)


def digest(*values):
    texts = [str(value.detach().tolist() if isinstance(value, torch.Tensor) else value) for value in values]
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def operations(graph):
    return [str(node.target) for node in graph.nodes]


@scenario
def plain_step():
    seen_by_subclasses.clear()
    step()
    return seen_by_subclasses, (torch.ones(1, requires_grad=True) * 2).grad_fn._sequence_nr()


@scenario
def copy_on_write():
    clone = torch._lazy_clone(batch.clone())
    step()
    return torch._C._is_cow_tensor(clone)


@scenario
def jit_trace():
    traced = torch.jit.trace(policy, batch, check_trace=False)
    return [node.kind() for node in traced.inlined_graph.nodes()], digest(traced(batch))


@scenario
def fx_trace():
    return operations(torch.fx.symbolic_trace(policy).graph)


@scenario
def make_fx_symbolic():
    graph = make_fx(lambda x: step(x.sin()[1:]).sum(), tracing_mode="symbolic")(batch)
    return operations(graph.graph), len(graph.shape_env.guards)


@scenario
def export():
    program = torch.export.export(policy, (batch,), dynamic_shapes=({0: torch.export.Dim("rows")},), strict=False)
    return operations(program.graph), digest(program.module()(batch))


@scenario
def onnx_export():
    file = io.BytesIO()
    torch.onnx.export(policy, batch, file, **({"dynamo": False} if torch.__version__ >= "2.5" else {}))
    return hashlib.sha256(file.getvalue()).hexdigest()


@scenario
def compile_whole():
    result = torch.compile(policy, backend="aot_eager", fullgraph=True, dynamic=True)(batch)
    return digest(result, *torch.autograd.grad(result.sum(), list(policy.parameters())))


@scenario
def compile_with_breaks():
    graphs, uncompiled_step = [], torch.compiler.disable(step)

    def backend(module, inputs):
        graphs.append(operations(module.graph))
        step()
        return module.forward

    result = torch.compile(lambda x: uncompiled_step(x.sin()).cos(), backend=backend)(batch)
    return graphs, digest(result)


@scenario
def vmap_and_grad():
    return digest(torch.func.vmap(torch.func.grad(lambda x: step(x.sin()[1:]).sum()))(batch))


@scenario
def functionalize_and_jvp():
    def change(x):
        copy = x.clone()
        view = copy[0]
        copy.add_(1)
        return step(view) * 2

    return digest(torch.func.functionalize(change)(batch), *torch.func.jvp(change, (batch,), (batch,)))


@scenario
def modes():
    calls = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(getattr(function, "__name__", ""))
            return function(*args, **kwargs or {})

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls.append(str(function))
            return step(function(*args, **kwargs or {})) if len(calls) < 3 else function(*args, **kwargs or {})

    with Functions(), Operators():
        policy(batch)
    return calls


@scenario
def fake_tensors():
    with torch._subclasses.FakeTensorMode():
        return step(torch.ones(10**6, 10**6, requires_grad=True)[1:]).shape


@scenario
def checkpointing():
    results = []
    for reentrant in (True, False):
        x = batch.clone().requires_grad_()
        checkpoint(policy, x, use_reentrant=reentrant).sum().backward()
        results.append(x.grad)
    return digest(*results)


@scenario
def autograd_hooks():
    unpacked = []

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return step(x * 2)

        @staticmethod
        def backward(ctx, gradient):
            return step(gradient * ctx.saved_tensors[0])

    x = batch.clone().requires_grad_()
    x.register_post_accumulate_grad_hook(lambda x: step())
    with torch.autograd.graph.saved_tensors_hooks(lambda x: [x.detach()], lambda box: unpacked.append(1) or box[0]):
        hidden = Doubled.apply(x.exp())
    hidden.register_hook(step)
    hidden.sum().backward()
    return len(unpacked), digest(x.grad)


@scenario
def profiler():
    with torch.autograd.profiler.profile() as profile:
        policy(batch)
    return [event.name for event in profile.function_events]


@scenario
def backward_on_another_thread():
    """It frees gradients and saved tensors without the GIL, while a census reads them."""
    net, done, losses = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(40))), threading.Event(), []

    def learn():
        while not done.is_set():
            net.zero_grad()
            losses[:] = [net(torch.ones(256, 256)).square().sum()]
            losses[0].backward()

    learner = threading.Thread(target=learn)
    learner.start()
    with contextlib.ExitStack() as stack:
        stack.callback(learner.join)
        stack.callback(done.set)
        while not losses:
            done.wait(0.01)
        for _ in range(4):
            step()
            done.wait(0.03)
    return digest(net[0].weight.grad)


main()
