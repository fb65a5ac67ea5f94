"""A house's resistance and heat capacity are learned from five days of its heater's log and of the
weather. The last two days have only those inputs, and are forecast. The truth is by small steps."""

import numpy as np
import pandas as pd

import epgp

rng = np.random.default_rng(0)
hours, resistance, capacity = np.arange(7 * 24 * 60) / 60, 3.0, 8.0
outdoors = 5 + 4 * np.sin(2 * np.pi * (hours - 9) / 24) + 3 * np.sin(hours / 17)
inside, power = np.full(len(hours), 18.0), np.zeros(len(hours))
for now in range(len(hours) - 1):
    wanted = 20.5 if 6 < hours[now] % 24 < 22 else 17
    power[now] = power[now - 1] if now % 10 else 9.0 * (inside[now] < wanted)
    steady = outdoors[now : now + 2].mean() + resistance * power[now]
    inside[now + 1] = steady + (inside[now] - steady) * np.exp(-1 / (60 * resistance * capacity))

heater = pd.DataFrame({"t": hours, "P": power})[::10]
weather = pd.DataFrame({"t": hours, "To": outdoors})[::60]
room = pd.DataFrame({"t": hours, "T": inside + rng.normal(0, 0.2, len(hours))})[: 5 * 24 * 60 : 30]

unknown = {"R": epgp.Unknown(), "C": epgp.Unknown()}
house = epgp.PDE("C*T' = (To - T)/R + P", inputs="To P", parameters=unknown)
posterior = epgp.fit(house, [room, heater, weather])

later = slice(5 * 24 * 60, -60, 10)
error = np.abs(posterior.predict({"t": hours[later]}).mean["T"] - inside[later]).max()
print(posterior.summary(), f"largest error of the forecast: {error:.1e} K", sep="\n")
posterior.plot(path="house.png")
