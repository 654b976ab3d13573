"""What the first-party plugins offer, so that a missing one gets its install command."""

import json
from importlib import metadata

OFFERS = {
    "value": {
        "algorithm": "value-iteration policy-iteration fqi api td gtd2 tdc q-learning sarsa gq dqn"
    },
    "lspi": {"algorithm": "lstd lspi"},
    "policy-gradient": {"algorithm": "reinforce actor-critic a2c sac finite-difference cem"},
    "conservative": {"algorithm": "cpi npg trpo ppo"},
    "pessimistic": {"algorithm": "vi-lcb pevi spibb cql iql td3-bc bc"},
    "problems": {
        "MDP": "chain-walk pendulum-balance car-on-the-hill baird boyan-chain plateau garnet "
        "icu-sepsis gridworld random-walk mountain-car inventory"
    },
    "data": {"command": "collect data predict"},
    "lab": {"command": "compare tune report play"},
    "deploy": {"command": "export"},
}


def first_party(what: str) -> dict[str, str]:
    """The extra that brings each first-party algorithm, MDP or command."""
    return {name: extra for extra, offer in OFFERS.items() for name in offer.get(what, "").split()}


def install_command(extra: str) -> str:
    """How to add an extra from wherever the core came from: the names are on no index."""
    origin = json.loads(metadata.distribution("zoo-core").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        source = f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
        return f'pip install "zoo-core[{extra}] @ {source}"'
    if "dir_info" in origin:
        return f'pip install "zoo-core[{extra}] @ {origin["url"]}"'
    return f'pip install ".[{extra}]" (in a clone of zoo)'
