"""A logger's year of temperatures. Six thermometers in the soil read every hour. Each has an
offset, the logger was down for three weeks, and it wrote some wild values. The fit is told none of
this. It learns the diffusivity, and predicts a depth that has no thermometer."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import epgp

KAPPA, DEPTHS = 0.06, [0.05, 0.1, 0.3, 0.4, 0.6, 1.0]  # m² per day, m
rng, days = np.random.default_rng(0), np.arange(365 * 24) / 24
# The year, the day, and the weather.
rates = 2 * np.pi * np.append([1 / 365, 1], rng.uniform(0.01, 0.5, 300))
sizes = np.append([10, 4], 0.15 / np.sqrt(rates[2:])) * np.exp(2j * np.pi * rng.random(302))
waves = np.exp(1j * np.outer(days, rates)) * sizes


def temperature(depth):
    return 10 + (waves @ np.exp(-depth * np.sqrt(1j * rates / KAPPA))).real


log = pd.concat(
    pd.DataFrame({"t": days, "z": z, "T": temperature(z) + rng.normal(0, 0.1)}) for z in DEPTHS
)
log["T"] += rng.normal(0, 0.05, len(log)) + 60 * (rng.random(len(log)) < 1e-3)
log = log[~log["t"].between(200, 221)]

posterior = epgp.fit(epgp.PDE("T_t = kappa*T_zz", parameters={"kappa": epgp.Unknown()}), log)
print(posterior.summary(), posterior.sensors().drop(columns="wild_rows"), sep="\n")

found = posterior.predict({"t": days, "z": 0.2})
mean, std = found.mean["T"], found.std["T"]
error = np.sqrt(np.mean((mean - temperature(0.2))[(days < 200) | (days > 221)] ** 2))
print(f"error at 0.2 m while the logger ran: {error:.3f} K")

figure, panels = plt.subplots(2, figsize=(8, 4.5), layout="constrained")
for ax, span in zip(panels, [(0, 365), (192, 229)], strict=True):
    shown = (days >= span[0]) & (days <= span[1])
    band = (mean[shown] - 2 * std[shown], mean[shown] + 2 * std[shown])
    ax.fill_between(days[shown], *band, alpha=0.3, label="95% interval")
    ax.plot(days[shown], temperature(0.2)[shown], "k", linewidth=0.5, label="truth")
    ax.plot(days[shown], mean[shown], linewidth=0.8, label="prediction")
    ax.set(xlabel="day", ylabel="°C at 0.2 m")
panels[0].legend(ncols=3)
figure.savefig("logger_year.png", dpi=80)
