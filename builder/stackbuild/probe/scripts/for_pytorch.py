"""PyTorch from 0.3 on. NumPy is optional for it, so this does without."""

import os
import re
import shutil
import subprocess
import sysconfig

import torch
import torch.backends.cudnn
from torch.autograd import Variable
from torch.nn import functional

RELEASE = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])


def compile_like_triton():
    """Before its first kernel, Triton builds a C extension. That much can be tried anywhere."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        raise RuntimeError("torch.compile needs a C compiler, and the image has none")
    scheme = sysconfig.get_paths("posix_prefix")
    done = subprocess.run(
        [compiler, "-shared", "-fPIC", "-I", scheme["include"], "-o", os.devnull, "-xc", "-"],
        input="#include <Python.h>\n",
        stderr=subprocess.PIPE,
        universal_newlines=True,
    )
    if done.returncode:
        raise RuntimeError("torch.compile can't build a C extension: " + done.stderr)


class Adapter(object):
    version = torch.__version__

    def libraries(self):
        cuda = getattr(torch.version, "cuda", None)
        if not cuda:
            return {}
        cudnn = torch.backends.cudnn.version()
        return {"cuda": ".".join(cuda.split(".")[:2]), "cudnn": int(cudnn) if cudnn else None}

    def use(self, device):
        self.on_gpu = device == "gpu"
        # is_available() would swallow the reason; asking for a tensor raises it.
        probe = self.tensor([0.0])
        if self.on_gpu and not torch.backends.cudnn.is_acceptable(probe.data):
            raise RuntimeError("PyTorch can't use cuDNN on this GPU")

    def tensor(self, values, requires_grad=False):
        # Before the release of 0.4, and so in 0.4.0a0, torch.tensor is a module.
        tensor = torch.tensor(values) if callable(torch.tensor) else torch.FloatTensor(values)
        return Variable(tensor.cuda() if self.on_gpu else tensor, requires_grad=requires_grad)

    def fetch(self, tensor):
        if tensor.is_cuda != self.on_gpu:
            raise RuntimeError("PyTorch computed on the wrong device")
        return tensor.data.cpu().tolist()

    def matmul(self, left, right):
        return self.fetch(torch.mm(self.tensor(left), self.tensor(right)))

    def convolution(self, images, filters):
        return self.fetch(functional.conv2d(self.tensor(images), self.tensor(filters)))

    def optimiser(self, images, filters, rate):
        weights = self.tensor(filters, requires_grad=True)
        descent = torch.optim.SGD([weights], lr=rate)
        features = functional.conv2d(self.tensor(images), weights)
        ((features * features).sum() / 2).backward()
        descent.step()
        return self.fetch(weights)

    def compiled(self, values):
        if RELEASE < (2, 0):
            return None
        if self.on_gpu and torch.cuda.get_device_capability() < (7, 0):
            return "torch.compile needs a GPU of capability 7.0 or later"
        # Inductor needs C++ for the CPU but only C for a GPU, which is what the image is for.
        has_cxx = shutil.which(os.environ.get("CXX", "g++"))
        whole = self.on_gpu or (has_cxx and not self.has_compiled)
        try:
            function = torch.compile(
                lambda x: torch.exp(x) * x + 1,
                backend="inductor" if whole else "aot_eager",
                fullgraph=True,
            )
        except RuntimeError as error:
            if re.search(r"Python 3.*not yet supported|not supported on Python 3", str(error)):
                return "this PyTorch has no torch.compile for this Python"
            raise
        result = self.fetch(function(self.tensor(values)))
        if whole:
            return result
        if has_cxx:
            return result, "only traced; an earlier image with the same binaries compiled it"
        compile_like_triton()
        return result, "traced, and a C extension built; the image has no g++"

    def fft(self, signal):
        if RELEASE < (1, 8) and not hasattr(torch, "fft"):
            return "this PyTorch has no FFT"
        if RELEASE < (1, 8):
            return self.fetch(torch.fft(self.tensor([[x, 0.0] for x in signal]), 1))
        return self.fetch(torch.view_as_real(torch.fft.fft(self.tensor(signal))))


# What `bench` times and a soak repeats. probe_loads.py explains the terms.


def variable(adapter, values, requires_grad=False):
    count = 1
    for side in values.shape:
        count *= side
    tensor = torch.FloatTensor(values.pattern).repeat(count // len(values.pattern) + 1)
    tensor = tensor[:count].clone().view(*values.shape)
    return Variable(tensor.cuda() if adapter.on_gpu else tensor, requires_grad=requires_grad)


def timed_matmul(adapter, left, right):
    left, right = variable(adapter, left), variable(adapter, right)
    return lambda: torch.mm(left, right).sum(1), adapter.fetch


class Ops(object):
    def __init__(self, gan):
        self.gan = gan
        self.relu, self.tanh = functional.relu, torch.tanh

    def conv(self, x, filters, stride, padding):
        return functional.conv2d(x, filters, None, stride, padding)

    def deconv(self, x, filters, stride, padding):
        return functional.conv_transpose2d(x, filters, None, stride, padding)

    def norm(self, x, scale, shift):
        # 0.3 insists on running statistics.
        mean, variance = shift.data.clone(), scale.data.clone()
        return functional.batch_norm(x, mean, variance, scale, shift, True, eps=self.gan.EPSILON)

    def leaky(self, x):
        return functional.leaky_relu(x, self.gan.SLOPE)

    def cost(self, x):
        return functional.softplus(x).mean()


def timed_dcgan(adapter, gan):
    torch.backends.cudnn.benchmark = True  # as the other frameworks do unasked
    generator = [variable(adapter, values, True) for values in gan.generator]
    critic = [variable(adapter, values, True) for values in gan.critic]
    inputs = variable(adapter, gan.noise), variable(adapter, gan.images)
    adam = torch.optim.Adam(generator + critic, lr=gan.rate, betas=(gan.BETA1, 0.999))
    ops = Ops(gan)

    def step():
        critics, generators = gan.losses(ops, generator, critic, *inputs)
        gradients = list(torch.autograd.grad(generators, generator, retain_graph=True))
        gradients += torch.autograd.grad(critics, critic)
        for weights, gradient in zip(generator + critic, gradients):
            weights.grad = gradient
        adam.step()
        return critics, generators, gradients[0].norm()

    return step, lambda results: [adapter.fetch(result) for result in results]
