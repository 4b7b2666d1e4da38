"""A standing coordinator with workers, for consecutive runs."""

from tests.support.local_cluster import LocalCluster
from tests.support.local_run import TIMEOUT_SECONDS
from tests.support.problem_envs import MODULE, get_env_id
from tests.support.waiting import wait_until

SMALL_AGENT = {
    "agent.hidden": [16, 16],
    "agent.discount": 0.5,
    "agent.warmup_steps": 500,
    "agent.steps_per_update": 4,
}


class Pool(LocalCluster):
    def add_worker(self, *flags, **options):
        return super().add_worker("--allow-module", MODULE, *flags, **options)

    def create_run(self, name, settings=None, *, kwargs=None, steps=1000, **options):
        """`name` is an environment of `problem_envs`, or a full MODULE:ID."""
        scenario = name if ":" in name else get_env_id(name)
        defaults = SMALL_AGENT | {"budget.max_steps": steps, "env.kwargs": kwargs or {}}
        return self.client.create_run(scenario, defaults | (settings or {}), **options).run_id

    def wait_for_run(self, run_id, condition=lambda run: run.ended):
        def get_matching_status():
            run = self.client.get_run(run_id)
            assert condition(run) or not run.ended, run.error
            return condition(run) and run

        return wait_until(get_matching_status, f"run {run_id}", timeout=TIMEOUT_SECONDS)

    def train(self, *arguments, **options):
        run = self.wait_for_run(self.create_run(*arguments, **options))
        assert run.state == "finished", run.error
        return run
