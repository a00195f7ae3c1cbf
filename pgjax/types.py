"""Names for the pytrees and dictionaries that pass between modules.

A pytree's structure depends on the user's network, environment or update rule, so a type checker
cannot verify it. These aliases say which pytree a value is.
"""

from typing import Any

from jax import Array

type PRNGKey = Array
type PyTree = Any  # of arrays
type Params = PyTree
type OptState = PyTree  # of an optax optimiser
type UpdateState = PyTree  # of an update rule
type SolverState = PyTree  # of a Fisher solver
type Observation = PyTree  # as the environment returns it
type Action = PyTree  # as the environment takes it
type EnvState = PyTree
type TreeStructure = Any  # a `jax.tree_util.PyTreeDef`, whose methods have no type stubs
type Scalar = float | Array
type Metrics = dict[str, Array]  # scalars

type SettingValue = Any  # the setting's field decides the type
type Settings = dict[str, SettingValue]  # flat, with dotted names in lower case
type Annotation = Any  # a field's type, such as `float` or `Literal["exact", "sampled"]`
