"""The workloads in JAX: float64, jitted, on arrays that are already on the device."""

import jax
import jax.numpy as jnp
import jax.scipy.special

from benchmarks.workload import namespace

xp = namespace(
    jnp,
    erfc=jax.scipy.special.erfc,
    softplus=jax.nn.softplus,
    logsumexp=jax.nn.logsumexp,
    cross=jnp.cross,
    arange=jnp.arange,
    eye=jnp.eye,
    scan=jax.lax.scan,
)


def derivative(workload, f):
    if workload.derivative == "gradient":
        return jax.value_and_grad(f, workload.positions)
    if workload.derivative == "elementwise":
        return jax.vmap(jax.value_and_grad(f, workload.positions))
    # Every dense Jacobian here has fewer rows than columns, so reverse mode is the cheaper one.
    backward = jax.jacrev(lambda *args: (f(*args),) * 2, workload.positions, has_aux=True)
    jacobian = lambda *args: backward(*args)[::-1]
    return jax.vmap(jacobian, workload.axes) if workload.mapped else jacobian


def prepare(workload, size, data):
    jax.config.update("jax_enable_x64", True)
    args = jax.block_until_ready(jax.device_put(data))
    f = workload.written_in(xp, size)

    def build():
        jitted = jax.jit(derivative(workload, f))

        def call():
            result = jitted(*args)
            # One computation makes every result, and this wait costs less than one on the tree.
            result[0].block_until_ready()
            return result

        return call

    return build
