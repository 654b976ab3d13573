"""Simulated logs whose true values are known."""

from benchmarks.logs.customers import Offers, Retention
from benchmarks.logs.decisions import Coupons, Loans, Mailing, Placebo, Trial
from benchmarks.logs.machines import Fleet
from benchmarks.logs.prices import Prices
from benchmarks.logs.simulator import Simulator
from benchmarks.logs.wards import Ward

LOGS: dict[str, Simulator] = {
    "retention": Retention(),
    "clean": Offers(),
    **{trap: Offers(trap) for trap in ("hidden", "drift", "habit")},
    "fleet": Fleet(),
    "loans": Loans(),
    "mailing": Mailing(),
    "trial": Trial(),
    "placebo": Placebo(),
    "coupons": Coupons(),
    "ward": Ward(),
    "prices": Prices(),
}
