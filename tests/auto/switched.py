"""Random missions whose inputs have settings. Each generator takes a seed, and gives a mission's text."""

import numpy as np


def _listed(values):
    return np.round(values, 3).tolist()


def commitment(seed, units=4, hours=24, curved=False):
    """Generators with start-up costs and least times on and off. If `curved`, a line loses power."""
    rng = np.random.default_rng(seed)
    high = np.sort(rng.uniform(60, 250, units))[::-1]
    fuel = np.sort(rng.uniform(18, 70, units))
    load = high.sum() * (0.5 - 0.25 * np.cos(np.arange(hours) * np.pi / 12) + rng.normal(0, 0.02, hours))
    loss = f" - {0.02 / high.sum():.3g} * sum(power)^2" * curved
    return f"""horizon {hours} step 1
    param load = {_listed(load)}
    state was = {[1] + [0] * (units - 1)}
    input on[{units}] in {{0, 1}}
    input power[{units}]
    limit {_listed(high * rng.uniform(0.2, 0.45, units))} * on <= power <= {_listed(high)} * on
    dynamics {{ next was = on }}
    task supply = always[0, {hours - 1}] sum(power){loss} >= interp(t, range({hours}), load)
    task least_on = always[0, {hours - 3}] all(
        on[i] - was[i] >= 0.5 implies always[0, 2] on[i] >= 0.5 for i in range({units}))
    task least_off = always[0, {hours - 3}] all(
        was[i] - on[i] >= 0.5 implies always[0, 2] on[i] <= 0.5 for i in range({units}))
    minimize integral(dot({_listed(fuel)}, power) + dot({_listed(high * rng.uniform(1.5, 3, units))}, on)
        + dot({_listed(high * rng.uniform(2, 8, units))}, max(on - was, 0)))"""


def thermostat(seed, steps=48, curved=False):
    """A heater that stays on for three steps at least, under a tariff. If `curved`, the room radiates."""
    rng = np.random.default_rng(seed)
    step = 12 / steps
    loss = " - 0.002 * (room - 5)^2" * curved
    return f"""horizon 12 step {step}
    state room = 20
    state wall = 17
    input heat in {{0, 1}}
    dynamics {{
        room' = 0.6 * (wall - room) + {rng.uniform(4.5, 6):.2f} * heat{loss}
        wall' = 0.2 * (room - wall) + 0.05 * ({rng.uniform(0, 8):.2f} - wall)
    }}
    task comfort = always 18 <= room <= 24
    task least_on = always[0, {12 - 3 * step}] (heat > prev(heat) implies always[0, {2 * step}] heat == 1)
    minimize integral(heat * (1 + 0.5 * sin(t + {rng.uniform(0, 6):.2f})))"""


def pump_numbers(seed):
    """Each pump's flow, and the tariff's phase."""
    return np.random.default_rng(seed).uniform([0.7, 0.35, 0], [1, 0.5, 6]).round(2)


def pumps(seed, steps=24):
    """Two pumps fill two tanks in a row, which drain by Torricelli's law."""
    first, second, phase = pump_numbers(seed)
    return f"""horizon {steps} step 1
    state level = [2, 2]
    input pump[2]
    limit pump^2 == pump
    dynamics {{ next level = level + [
        {first} * pump[0] - 0.25 * sqrt(level[0]),
        {second} * pump[1] + 0.25 * sqrt(level[0]) - (0.36 + 0.1 * sin(t / 3)) * sqrt(level[1])] }}
    task always 1 <= level <= 3.5
    limit final(level[1]) >= 2
    minimize integral(dot([1, 0.7], pump) * (1 + 0.6 * sin(t / 4 + {phase}))
        + 0.1 * sum(abs(pump - prev(pump))))"""


def gears(seed, steps=30):
    """A car with a throttle and three gears, an engine that must not race, and a price on each change."""
    rng = np.random.default_rng(seed)
    return f"""horizon 15 step {15 / steps}
    state s = 0
    state v = 3
    input ratio in {{3.2, 1.9, 1.1}}
    input throttle
    limit 0 <= throttle <= 1 and ratio * v <= 28
    dynamics {{ s' = v  v' = ratio * throttle - 0.002 * v^2 - 0.1 }}
    task eventually s >= {rng.uniform(150, 200):.1f}
    minimize integral(throttle^2 + 0.02 * ratio * v * (0.3 + throttle) + 0.2 * (ratio - prev(ratio))^2)"""
