import codecs

import pytest

import pgjax
from pgjax.config.parsing import MAX_BYTES, parse_arguments, read_config
from pgjax.config.settings import merge_settings
from pgjax.config.sweep import build_sweep_plan

BASE_YAML = """\
algo: trpo
env: CartPole-v1
steps: 1000000
update.max_kl: 0.001
policy.hidden: [32, 16]
eval.greedy: true
sweep:
  gamma: [0.9, 0.99]
"""


def build_plan_from_yaml(tmp_path, content):
    file = tmp_path / "my.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_sweep_plan(read_config(file))


@pytest.mark.parametrize(
    "content",
    [
        BASE_YAML.replace("0.001", "1e-3").replace("1000000", "1e6"),
        BASE_YAML.replace("1000000", "1_000_000").replace("true", "Yes"),
        codecs.BOM_UTF8 + BASE_YAML.replace("\n", "\r\n").encode(),
        BASE_YAML.encode("utf-16"),
        BASE_YAML.upper(),
        BASE_YAML.replace(
            "update.max_kl: 0.001", "update:\n  kind: TRPO\n  max_kl: '0.001'  # small"
        ),
        BASE_YAML.replace("policy.hidden: [32, 16]", "policy:\n  <<: {hidden: [32, 16]}"),
        BASE_YAML + "critic: {}\nenv.gravity: 9.800\n",
        "---\n" + BASE_YAML.replace("[0.9, 0.99]", "\n  - .9\n  - 0.990"),
    ],
)
def test_equivalent_syntax_and_encodings_give_the_same_points(tmp_path, content):
    expected = build_plan_from_yaml(tmp_path, BASE_YAML).points
    assert build_plan_from_yaml(tmp_path, content).points == expected


EXPONENTIAL_ALIASES = "a0: &a0 [1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gamma: 0.9\ngamma: 0.8", "my.yaml:2: gamma is given twice"),
        ("gamma: 0.9\nGamma: 0.8", "my.yaml:2: gamma is given twice"),
        ("update.max_kl: 1\nupdate:\n  max_kl: 2", "my.yaml:3: update.max_kl is given twice"),
        ("steps: 10\ngamma: 0,99", "my.yaml:2: gamma is '0,99'.*decimal point"),
        ("steps: 100,000", "my.yaml:1: steps .*no comma"),
        ("sweep:\n  update.damping: [0,01]", "my.yaml:2: update.damping .*decimal point"),
        ("sweep:\n  update.damping: [0,1, 0,2]", "my.yaml:2: update.damping .*same value twice"),
        ("update:\n\tmax_kl: 1", "my.yaml:2: a tab"),
        ("gamma:\xa00.9\nsteps: 10", "my.yaml:2: .*no-break space"),
        ("gamma: true", "my.yaml:1: gamma must be a number"),
        ("gamma:", "my.yaml:1: gamma has no value"),
        ("steps: 5\nupdate:", "my.yaml:2: update has no value"),
        ("env:", "my.yaml:1: env needs one value"),
        ("gamma: .nan", "my.yaml:1: gamma must be a number"),
        ("gamma: [0.9, 0.8]", "my.yaml:1: gamma must be a number"),
        ("\nenv: Cartpol", "my.yaml:2: unknown environment"),
        ("gama: 0.9", r"my.yaml:1: gama is not a setting; did you mean gamma\?"),
        ("steps: 100.000", "my.yaml:1: steps is '100.000', which is ambiguous; write 100000 or"),
        ("num_envs: 1.000", "my.yaml:1: num_envs .*ambiguous"),
        ("sweep:\n  steps: [5.000, 1e4]", "my.yaml:2: steps .*ambiguous"),
        ("gama: {}", "my.yaml:1: gama is an empty mapping"),
        ("update: {max_lk: {}}", "my.yaml:1: update.max_lk is an empty mapping"),
        ("sweep: {gamma: {}}", "my.yaml:1: sweep.gamma is an empty mapping"),
        ("seed: 42", r"my.yaml:1: seed is not a setting; did you mean seeds=\[42\]"),
        ("sweep: {seed: [3, 7]}", r"did you mean seeds=\[3,7\]"),
        ("%YAML 1.3\n---\ngamma: 0.9", "my.yaml: invalid YAML"),
        ('gamma: 0.9\nenv: "\\U99999999"', "my.yaml: invalid YAML"),
        ('env: "\\U00110000"', "my.yaml: invalid YAML"),
        ('sweep: {"\\uD800": "log:1:2"}', "my.yaml:1: .* is not Unicode text"),
        ("steps: " + "9" * 5000, "my.yaml:1: steps has more than 400 digits$"),
        ("policy.hidden: [" + "9" * 5000 + "]", "my.yaml:1: policy.hidden has more than 400"),
        ("gamma=0.9", "my.yaml:1: expected settings"),
        ("gamma: !!python/name:os.getcwd", "my.yaml:1: tags"),
        (b"gamma: 0.9 # caf\xe9", "not UTF-8"),
        ("#" * (MAX_BYTES + 1), "larger than the limit"),
        ("a: " + "[" * 5000, "nested deeper"),
        ("a: &a [*a]", "nested deeper"),
        (EXPONENTIAL_ALIASES, "aliases expand"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_invalid_yaml_error_has_the_file_line_and_cause(tmp_path, content, message):
    with pytest.raises(pgjax.InputError, match=message):
        build_plan_from_yaml(tmp_path, content)


def test_arguments_override_a_file_and_its_sweep(tmp_path):
    build_plan_from_yaml(tmp_path, BASE_YAML)
    overrides = parse_arguments(["GAMMA=0.5", "seeds=[3,7]"], ["policy.hidden=[8,8],[],4"])
    plan = build_sweep_plan(merge_settings(read_config(tmp_path / "my.yaml"), overrides))
    agents = [config.agent for config in plan.configs]
    assert [(agent.gamma, agent.policy.hidden) for agent in agents] == [
        (0.5, (8, 8)),
        (0.5, ()),
        (0.5, (4,)),
    ]
    assert (plan.options.seeds, agents[0].update.max_kl) == ((3, 7), 0.001)


@pytest.mark.parametrize(
    ("arguments", "sweep_arguments", "message"),
    [
        (["gamma=1", "gamma=0"], [], "given twice"),
        (["gamma=1"], ["gamma=0,1"], "both set and swept"),
        ([], ["gamma"], "expected name=value"),
        (["policy.hidden=[1,"], [], "policy.hidden: "),
    ],
)
def test_invalid_arguments_are_rejected(arguments, sweep_arguments, message):
    with pytest.raises(pgjax.InputError, match=message):
        parse_arguments(arguments, sweep_arguments)
