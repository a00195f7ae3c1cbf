"""The settings that give two systems the same work, and the table rows that compare them."""

from collections.abc import Callable

from measure import Job, Measurement, Table, compute_median_measurement, format_median_and_range

ROUND_COUNT = 3
SAME_CRITIC_SETTINGS = {"critic.epochs": 5, "critic.minibatches": 4}
SAME_ALGORITHM_SETTINGS = SAME_CRITIC_SETTINGS | {
    "update.fisher_fraction": 1,
    "update.cg_tolerance": 1e-7,
    "critic.lstd": False,
}
REJAX_CRITIC_SETTINGS = {"critic.epochs": 4, "critic.minibatches": 4, "critic.lstd": False}


def make_network_settings(*hidden: int) -> Job:
    return {"policy.hidden": list(hidden), "critic.hidden": list(hidden)}


def make_batch_settings(num_envs: int, rollout_length: int) -> Job:
    return {"num_envs": num_envs, "rollout_length": rollout_length}


def describe_job(job: Job) -> str:
    shape = f"{job['num_envs']} x {job['rollout_length']}"
    network = f"{job.get('policy', 'mlp')} {'-'.join(map(str, job['policy.hidden']))}"
    return f"{job['env']}, {job['seeds']} x {job['steps']:,.0f} steps, batch {shape}, {network}"


def compare_systems(
    table: Table,
    workload: str,
    systems: dict[str, Callable[[], Measurement]],
    round_count: int = ROUND_COUNT,
) -> None:
    """The first system is the baseline. Rounds interleave the systems, to equalise load."""
    rounds = [{name: measure() for name, measure in systems.items()} for _ in range(round_count)]
    baseline = next(iter(systems))
    for name in systems:
        ratios = [x[name].steps_per_second / x[baseline].steps_per_second for x in rounds]
        row = {"Workload": workload if name == baseline else "", "System": name}
        row["Ratio"] = format_median_and_range(ratios, 1)
        table.add_row(row | compute_median_measurement([x[name] for x in rounds]).to_row())


def make_ppo_jobs(job: Job) -> tuple[Job, Job]:
    """pgjax's and rejax's jobs for PPO with the networks, batch and budget of `job`."""
    rejax = {
        "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": job["policy.hidden"]},
        "num_envs": job["num_envs"],
        "num_steps": job["rollout_length"],
        "num_epochs": 4,
        "num_minibatches": 4,
        "learning_rate": 1e-3,
        "total_timesteps": job["steps"],
        "eval_freq": job["steps"],
        "skip_initial_evaluation": True,
    }
    pgjax_settings = {"algo": "ppo", "update.epochs": 4, "update.minibatches": 4}
    pgjax_settings |= {"policy": "mlp", "policy.activation": "tanh"}
    return job | pgjax_settings, job | {"rejax": rejax}
