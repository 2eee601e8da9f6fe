"""Programs that price and measure financial instruments."""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


@program(
    lambda r, paths, days: [r.normal(paths, days)],
    gpu=(200_000, 252),
    cpu=(20_000, 252),
    tiny=(11, 9),
    part=(np.s_[::97],),
)
def asian_option(xp: Any, shocks: Any) -> Any:
    prices = 100 * xp.exp(xp.cumulative_sum(0.0001 + 0.0126 * shocks, axis=1))
    return xp.maximum(xp.mean(prices, axis=1) - 95, 0.0)


def _options(r: Draw, n: int) -> list[Any]:
    ranges = (80, 120), (80, 120), (0.25, 2), (0.1, 0.5)
    return [r.uniform(n, low=low, high=high) for low, high in ranges]


@program(_options, gpu=(2**23,), cpu=(2**20,), tiny=(19,), part=(np.s_[::257],) * 4)
def black_scholes(xp: Any, spot: Any, strike: Any, years: Any, volatility: Any) -> Any:
    def density(x: Any) -> Any:
        return 0.39894228 * xp.exp(-x * x / 2)

    def distribution(x: Any) -> Any:
        t = 1 / (1 + 0.33267 * xp.abs(x))
        tail = density(x) * t * (0.4361836 + t * (-0.1201676 + t * 0.937298))
        return xp.where(x > 0, 1 - tail, tail)

    spread, present = volatility * xp.sqrt(years), strike * xp.exp(-0.03 * years)
    d1 = xp.log(spot / present) / spread + spread / 2
    delta = distribution(d1)
    call = spot * delta - present * distribution(d1 - spread)
    return call, call - spot + present, delta, density(d1) / (spot * spread)


def _tree(r: Draw, options: int, steps: int) -> list[Any]:
    moves = np.arange(-steps, steps + 1, 2, dtype=np.float32)
    return [*_options(r, options)[:2], moves]


@program(_tree, gpu=(2**17, 24), cpu=(2**15, 24), tiny=(7, 4), part=(np.s_[::31],) * 2)
def american_put(xp: Any, spot: Any, strike: Any, moves: Any) -> Any:
    prices = spot[:, None] * xp.exp(0.04 * moves)
    value = xp.maximum(strike[:, None] - prices, 0.0)
    for _ in range(moves.shape[0] - 1):
        prices = prices[:, :-1] * 1.0408108
        held = 0.999 * (0.5025 * value[:, 1:] + 0.4975 * value[:, :-1])
        value = xp.maximum(held, strike[:, None] - prices)
    return value[:, 0]


@program(
    lambda r, days, assets: [r.normal(days, assets, scale=0.01)],
    gpu=(2520, 5000),
    cpu=(1260, 1000),
    tiny=(29, 3),
    part=(np.s_[:, ::31],),
)
def rolling_sharpe(xp: Any, returns: Any) -> Any:
    sums, squares = xp.cumulative_sum(returns, axis=0), xp.cumulative_sum(returns**2, axis=0)
    mean, power = (sums[21:] - sums[:-21]) / 21, (squares[21:] - squares[:-21]) / 21
    return mean / xp.sqrt(power - mean**2 + 1e-4) * 252**0.5


def _bonds(r: Draw, bonds: int, payments: int) -> list[Any]:
    times = np.arange(1, payments + 1, dtype=np.float32) / 2
    flows = r.uniform(bonds, payments, low=1, high=3)
    return [flows, flows.sum(axis=1) * r.uniform(bonds, low=0.5, high=0.9), times]


@program(_bonds, gpu=(2**18, 60), cpu=(2**15, 60), tiny=(7, 11), part=(np.s_[::97],) * 2)
def bond_yields(xp: Any, flows: Any, price: Any, times: Any) -> Any:
    rate = xp.zeros_like(price)
    for _ in range(5):
        present = flows * xp.exp(-rate[:, None] * times)
        slope = xp.sum(present * times, axis=1)
        rate = rate + (xp.sum(present, axis=1) - price) / slope
    return rate, slope / price


PROGRAMS = asian_option, black_scholes, american_put, rolling_sharpe, bond_yields
