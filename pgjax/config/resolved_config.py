"""`ResolvedConfig`: the checked value of every setting, from which the agent is built."""

import dataclasses
import functools
from collections.abc import Container, Iterator
from typing import Self

from pgjax.component import Component, FieldSpec, get_field_specs
from pgjax.config.validation import convert_value
from pgjax.envs.base import Environment
from pgjax.training.agent import Agent, ExplicitSettings
from pgjax.types import Settings


@dataclasses.dataclass(frozen=True)
class ResolvedConfig:
    """The settings of one run.

    Attributes:
        algo: the preset's name.
        env: the environment, which holds the `env.*` settings.
        values: every other setting that applies. A component's value is its class.
        explicit_names: the settings that the user set.
    """

    algo: str
    env: Environment
    values: Settings
    explicit_names: frozenset[str]

    @classmethod
    def from_agent(cls, agent: Agent) -> Self:
        """The inverse of `agent`, for the entry points that take an agent."""
        return cls(
            agent.algo, agent.env, get_component_values(agent), agent.explicit_settings.names
        )

    @functools.cached_property
    def agent(self) -> Agent:
        explicit_settings = ExplicitSettings(self.explicit_names)
        return build_component(
            Agent,
            self.values,
            "",
            algo=self.algo,
            env=self.env,
            explicit_settings=explicit_settings,
        )

    @property
    def setting_names(self) -> set[str]:
        """The names of all settings that apply."""
        env_names = (f"env.{name.lower()}" for name in self.env.parameter_names)
        return {"algo", "env", *env_names, *self.values}

    def get_settings(self, required_names: Container[str] = ()) -> Settings:
        """Settings that resolve to this config again.

        An `env.*`, `horizon` or component class that is at its default is omitted, unless it is in
        `required_names`. A missing `horizon` follows a later change of the time limit.
        """
        settings = {"algo": self.algo} | self.env.get_settings(required_names)
        for key, owner, name, spec in self._iterate_fields(Agent, ""):
            value = self.values[key]
            if spec.component_type:
                is_omitted = value is spec.component_type and key not in required_names
            elif key == "horizon":
                is_omitted = value == self.env.default_horizon and key not in required_names
            else:
                is_omitted = value is None or (callable(value) and value is getattr(owner, name))
            if not is_omitted:
                settings[key] = value
        return settings

    def _iterate_fields(
        self, cls: type[Component], prefix: str
    ) -> Iterator[tuple[str, type[Component], str, FieldSpec]]:
        """The key, owning class, field name and specification of each setting, depth first."""
        for name, spec in get_field_specs(cls).items():
            if (key := f"{prefix}{name.lower()}") in self.values:
                yield key, cls, name, spec
                if spec.component_type:
                    yield from self._iterate_fields(self.values[key], f"{key}.")


def build_component[C: Component](
    cls: type[C], values: Settings, prefix: str, **derived_fields: object
) -> C:
    """`cls` with the entries of `values` whose names start with `prefix`."""
    fields = dict(derived_fields)
    for name, spec in get_field_specs(cls).items():
        key = f"{prefix}{name.lower()}"
        if spec.metadata.is_derived:
            continue
        if spec.component_type and key in values:
            fields[name] = build_component(values[key], values, f"{key}.")
        elif spec.component_type or key in values:
            fields[name] = values.get(key)
    return cls(**fields)


def get_component_values(component: Component, prefix: str = "") -> Settings:
    """The fields of `component`, in the form of `ResolvedConfig.values`."""
    values: Settings = {}
    for name, spec in get_field_specs(type(component)).items():
        value, key = getattr(component, name), f"{prefix}{name.lower()}"
        if spec.metadata.is_derived or not spec.metadata.is_applicable(vars(component).get):
            continue
        if isinstance(value, Component):
            values |= {key: type(value)} | get_component_values(value, f"{key}.")
        elif value is not None:
            values[key] = convert_value(key, value, *spec)
    return values
