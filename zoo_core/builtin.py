"""What the core offers, through the same hooks as any plugin."""

from zoo_core.plugin import Command, Kind, hookimpl

KINDS = {
    "encoder": "spaces:Encoder",
    "decoder": "spaces:Decoder",
    "spaces": "spaces:Spaces",
    "table": "functions:Table",
    "mlp": "functions:MLP",
    "greedy": "policies:GreedyPolicy",
    "softmax": "policies:SoftmaxPolicy",
    "probabilities": "policies:ProbabilityPolicy",
    "gaussian": "policies:GaussianPolicy",
    "softmax-gaussian": "policies:MixedPolicy",
    "deterministic": "policies:DeterministicPolicy",
    "uniform": "policies:UniformPolicy",
    "recurrent": "memory:RecurrentPolicy",
    "recurrent-critic": "memory:RecurrentCritic",
    "gru": "memory:GRU",
    "translated": "envs.translation:TranslatedPolicy",
    "translated-critic": "envs.translation:TranslatedCritic",
    "known-masks": "spaces.masks:KnownMasks",
    "v-critic": "critic:VCritic",
    "q-critic": "critic:QCritic",
    "continuous-critic": "critic:ContinuousCritic",
    "transitions": "envs.transitions:Transitions",
    "episode-fingerprints": "experience.episode_fingerprints:EpisodeFingerprints",
    "user-code": "storage.parts:UserCode",
}
COMMANDS = {
    "list": ("listing:main", "List algorithms, MDPs or plugins"),
    "info": ("info:main", "Describe an algorithm and its settings, or an MDP"),
    "train": ("commands:train", "Learn a policy from an MDP or a log"),
    "eval": ("commands:evaluate", "Measure a policy in an MDP or on a log"),
    "resume": ("commands:resume", "Continue a run, or extend its budget"),
    "trust": ("commands:trust", "Allow the code that another's run names"),
    "plugin": ("scaffold:main", "Start a plugin with a working algorithm"),
    "check": ("commands:check", "Check that an algorithm keeps the contract"),
}


@hookimpl
def zoo_policy_kinds() -> list[Kind]:
    """The parts that load with the core alone."""
    return [Kind(name, f"zoo_core.{target}") for name, target in KINDS.items()]


@hookimpl
def zoo_commands() -> list[Command]:
    """The commands that every family needs."""
    return [Command(name, f"zoo_core.cli.{at}", text) for name, (at, text) in COMMANDS.items()]
