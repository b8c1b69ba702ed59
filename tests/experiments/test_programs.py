"""What a CPU can show about whole runs on a device."""

import copy
import csv
import io
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ensembayes.agents import BootDQN, BootDQNConfig, DQNConfig
from ensembayes.agents.migrations import read_checkpoint, write_checkpoint
from ensembayes.envs import load
from ensembayes.experiments import train
from ensembayes.experiments.cli import main
from ensembayes.experiments.rl.runs.episode_log import EpisodeLog, is_logged, next_logged
from ensembayes.experiments.rl.runs.programs import make_program
from ensembayes.experiments.rl.runs.run_spec import RunSpec
from ensembayes.experiments.rl.runs.training import build_run
from ensembayes.experiments.runner.folder import RunFolder
from ensembayes.samplers import cuda_graph
from ensembayes.samplers.cuda_graph import Captured
from ensembayes.support import InputError, ResumeWarning

SMALL = {"ensemble_size": 2, "hidden_sizes": (6,), "batch_size": 4}
CONFIGS = {
    "bootdqn-prior": BootDQNConfig(**SMALL, min_replay_size=4, mask_probability=0.8),
    "dqn": DQNConfig(hidden_sizes=(6,), batch_size=4, min_replay_size=4, update_period=3, memory=True),
}
FLAGS = "--backend torch --ensemble-size 2 --hidden-sizes 6 --batch-size 4"


@pytest.fixture(params=CONFIGS)
def config(request):
    return CONFIGS[request.param]


@pytest.fixture
def program(tmp_path):
    def make(config, runs=2, env="catch/0", steps=20, device="cpu"):
        settings = {"env_args": {}, "stop_when_solved": False, "device": device, "backend": "torch", "data_dir": None}
        settings |= {"agent_config": config, "episodes": None, "steps": steps, "checkpoint_every": 60}
        made = []
        for seed in range(runs):
            spec = RunSpec(env=env, env_seed=seed, seed=seed, **settings)
            folder = RunFolder(tmp_path / str(len(list(tmp_path.iterdir()))))
            made.append(build_run(spec, spec.build_env(), folder, lambda *_: None))
            made[-1].open(held, 60)
        program = make_program(made)
        while not all(run.is_finished() for run in made):
            program.advance()
        return program

    with ExitStack() as held:
        yield make


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the same operations, with the same numbers, on the same memory."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        # Detached, so that a tensor which is given other memory later is not followed there.
        kept = [[each.detach() if isinstance(each, torch.Tensor) else each for each in args], kwargs or {}]
        result = operation(*args, **kept[1])
        self.operations.append((operation, *kept, result))
        return result

    def replay(self):
        for operation, args, kwargs, recorded in self.operations:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def parameters(program):
    return program.learner._parameters


def test_a_step_is_the_same_operations_for_any_number_of_runs_and_none_is_a_read(config, program):
    def operations(runs):
        made = program(config, runs, steps=3)
        with Recording() as recording:
            made.step()
            made.learner.update()
        return [str(operation) for operation, *_ in recording.operations]

    assert (few := operations(2)) == operations(5)
    assert not [name for name in few if "_local_scalar_dense" in name or "lift_fresh" in name]


@pytest.mark.parametrize("env", ["catch/0", "cartpole/0"], ids=["sparse", "dense"])
def test_a_step_runs_on_the_meta_device(config, program, monkeypatch, env):
    """Meta tensors hold no data, so a host read or a stray CPU tensor fails here as it would in a capture."""
    made = program(config, env=env, steps=3)
    monkeypatch.setattr(torch.Tensor, "__deepcopy__", lambda tensor, _: tensor.to("meta"))
    left_out = {id(each): None for each in (made.runs, made._captured, made.learner._populations)}
    on_meta = copy.deepcopy(made, left_out | {id(made.learner.device): torch.device("meta")})
    on_meta.step()
    on_meta.learner.update()
    assert parameters(on_meta).is_meta


@pytest.mark.slow
def test_a_step_traces_as_one_graph(config, program):
    def step(made):
        made.step()
        made.learner.update()

    traced, called = (program(config, env="cartpole/0", steps=5) for _ in range(2))
    before = parameters(called).clone()
    for made, run in (traced, torch.compile(step, fullgraph=True, backend="eager")), (called, step):
        made._limits.fill_(100)
        run(made)
    torch.testing.assert_close(parameters(traced), parameters(called))
    assert not torch.equal(before, parameters(called))


def test_replaying_the_captured_operations_gives_the_same_runs(config, program, monkeypatch):
    def record_or_replay(captured, work):
        if graph := captured.graphs.get(work.__name__):
            replays.append(graph.replay())
        else:
            with Recording() as captured.graphs[work.__name__]:
                work()

    monkeypatch.setattr("ensembayes.experiments.rl.runs.programs._STEPS_IN_A_CHUNK", 8)  # so that the replay grows
    called, replays = program(config, steps=40), []
    monkeypatch.setattr(Captured, "__call__", record_or_replay)
    assert torch.equal(parameters(program(config, steps=40)), parameters(called))
    assert len(replays) > 40


def test_a_gpu_s_schedule_gives_the_same_runs_and_compiles_from_one_step_on(config, program, monkeypatch):
    class OnAStream:
        def __init__(self, _):
            self.stream, self.graphs = True, {}

        def __call__(self, work):
            work()

    def fused(work):
        compiled_at.append(work.__self__.learner.steps.tolist())
        work()

    plain, compiled_at = program(config, steps=30), []
    stand_ins = {"Captured": OnAStream, "fused": fused, "_STEPS_BEFORE_COMPILING": 21, "_STEPS_IN_A_CHUNK": 16}
    for name, value in stand_ins.items():
        monkeypatch.setattr(f"ensembayes.experiments.rl.runs.programs.{name}", value)
    assert torch.equal(parameters(program(config, steps=30)), parameters(plain))
    assert compiled_at[0] == [21, 21]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_compiled_step_on_cuda_is_the_plain_one(program, monkeypatch):
    plain = program(CONFIGS["bootdqn-prior"], steps=60, device="cuda")
    monkeypatch.setattr("ensembayes.experiments.rl.runs.programs._STEPS_BEFORE_COMPILING", 20)
    monkeypatch.setitem(cuda_graph._COMPILING, "suppress_errors", False)
    compiled = program(CONFIGS["bootdqn-prior"], steps=60, device="cuda")
    assert compiled._is_compiled
    assert compiled.runs[1].log.state() == plain.runs[1].log.state()
    torch.testing.assert_close(parameters(compiled), parameters(plain), rtol=0, atol=2e-3)


def test_a_run_does_not_depend_on_its_batch(config, program, device):
    alone, among = (program(config, runs, "catch_noise/3", 40, device) for runs in (1, 3))
    assert alone.runs[0].log.state() == among.runs[0].log.state() != among.runs[1].log.state()
    torch.testing.assert_close(parameters(alone)[0], parameters(among)[0], rtol=0, atol=2e-3)


def test_the_chunks_give_the_log_that_single_steps_would(program, monkeypatch):
    def noted(learner, steps):
        record(learner, steps)
        if steps.active[0]:
            taken.append((float(steps.reward[0]), not steps.discount[0], bool(steps.action[0])))

    taken, record = [], type(program(CONFIGS["bootdqn-prior"], 1, steps=1).learner).record
    monkeypatch.setattr("ensembayes.agents.batched.boot_dqn.BootDQNLearner.record", noted)
    (run,) = program(CONFIGS["bootdqn-prior"], 1, steps=9 * 27 + 4).runs
    expected, regret = EpisodeLog(stochastic_deep_sea=False), 0.0
    for reward, last, _ in taken:
        expected.add_step(reward)
        if last:
            expected.end_episode({"total_regret": (regret := regret + 1 - reward)})
    assert run.log.state() == expected.state()
    assert run.log.to_csv() == expected.to_csv()
    assert expected.episodes == 27


def test_the_next_logged_episode_is_the_first_after_this_one():
    logged = [episode for episode in range(1, 3001) if is_logged(episode)]
    assert [next_logged(episode) for episode in range(2999)] == [
        next(each for each in logged if each > episode) for episode in range(2999)
    ]


@pytest.mark.parametrize("env", ["catch_noise/0", "CartPole-v1"])
@pytest.mark.parametrize("flags", ["", "--memory --update-period 3"])
def test_a_run_that_is_extended_in_mid_episode_repeats_the_whole_one(tmp_path, device, env, flags):
    def files(name, *lengths):
        for steps in lengths:
            command = f"train {env} {FLAGS} --agent bootdqn-prior --min-replay-size 4 {flags} --device {device}"
            command += f" --eval-every 20 --steps {steps}"
            assert main([*command.split(), "--eval-episodes", "1", "--out", str(tmp_path / name)]) == 0
        return {path.name: path.read_text() for path in (tmp_path / name).glob("*.?sv")}

    assert (whole := files("whole", 60)) == files("parts", 23, 60)
    assert [line.split()[0] for line in whole["evaluations.tsv"].splitlines()[1:]] == ["20", "40", "60"]
    assert len(whole["returns.tsv"].splitlines()) == 1 + 60 // 9 or env == "CartPole-v1"
    agents = [BootDQN.load(tmp_path / name) for name in ("whole", "parts")]
    assert np.array_equal(*(agent.state_dict()["population"]["particles"] for agent in agents))
    assert np.array_equal(*(agent._replay.observations.unscaled(np.arange(60)) for agent in agents))


@pytest.fixture
def stored_run(tmp_path):
    """Of 13 steps of catch_noise/0, so in mid-episode. Returns the command that extends it."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/batched_env_v1", tmp_path / "parts")
    return f"train --config {tmp_path}/parts/config.json --steps 45 --out {tmp_path}/"


def test_a_stored_batched_environment_goes_on_as_if_unbroken(stored_run, tmp_path, capsys):
    for name in "parts", "whole":
        assert main((stored_run + name).split()) == 0
    assert "Resumed from step 13" in capsys.readouterr().out
    parts, whole = (read_checkpoint(tmp_path / name / "checkpoint.safetensors")["run"] for name in ("parts", "whole"))
    assert parts["info"] == whole["info"]
    assert parts["log"]["episodes"] == 5
    torch.testing.assert_close(parts["batched_env"], whole["batched_env"])
    rows = (np.loadtxt(next(tmp_path.glob(f"{name}/*.csv")), delimiter=",", skiprows=1) for name in ("parts", "whole"))
    np.testing.assert_allclose(*rows, atol=1e-6)  # the noise is rounded by the processor


def test_a_batched_environment_of_a_later_format_is_refused(stored_run, tmp_path, capsys):
    checkpoint = read_checkpoint(path := tmp_path / "parts/checkpoint.safetensors")
    checkpoint["run"]["batched_env"]["version"] += 1
    write_checkpoint(path, checkpoint)
    assert main(f"{stored_run}parts".split()) == 2
    assert "format version 2: upgrade" in capsys.readouterr().err


def test_a_solved_run_stops_at_its_logged_episode(tmp_path):
    command = f"train deep_sea --env-arg size=2 --agent bootdqn-prior {FLAGS} --min-replay-size 4 --stop-when-solved"
    assert main([*command.split(), "--learning-rate", "0.05", "--seed", "2", "--out", str(tmp_path)]) == 0
    summary, rows = json.loads((tmp_path / "summary.json").read_text()), (tmp_path / "log.csv").read_text()
    solved = [
        row for row in csv.DictReader(io.StringIO(rows)) if int(row["total_bad_episodes"]) < 0.9 * int(row["episode"])
    ]
    assert [int(row["episode"]) for row in solved] == [summary["episodes"]] == [summary["solved_at_logged"]]
    lines = [line.split() for line in (tmp_path / "returns.tsv").read_text().splitlines()[1:]]
    assert summary["solved_at"] == next(
        n for n in range(1, 999) if sum(float(each[2]) < 0.5 for each in lines[:n]) < 0.9 * n
    )


def test_a_script_goes_on_with_a_commands_run(tmp_path):
    def extend(episodes, **options):
        config = BootDQNConfig(**SMALL)
        agent = BootDQN((env := load("catch/0")).observation_spec(), env.action_spec(), config=config, backend="torch")
        return train(agent, env, out=tmp_path / "parts", episodes=episodes, progress=False, **options)

    for name, episodes in ("whole", 5), ("parts", 2):
        assert (
            main(f"train catch/0 --agent bootdqn-prior {FLAGS} --episodes {episodes} --out {tmp_path / name}".split())
            == 0
        )
    extend(5)
    assert (tmp_path / "parts/returns.tsv").read_text() == (tmp_path / "whole/returns.tsv").read_text()
    with pytest.warns(ResumeWarning, match="with a new episode"):  # callbacks need each step on the host
        assert extend(6, callbacks=[lambda step: None])["episodes"] == 6


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_reward_that_overflows_stops_the_run_at_its_step(tmp_path, backend):
    env = load("catch_scale/0", args={"reward_scale": 1e39})
    agent = BootDQN(env.observation_spec(), env.action_spec(), config=BootDQNConfig(**SMALL), backend=backend)
    with pytest.raises(InputError, match=r"the reward at step 9 is .*, not finite in float32"):
        train(agent, env, out=tmp_path, episodes=3, progress=False)
    assert not (tmp_path / "summary.json").exists()
