"""A tracer passes three wells. The curve at the first is the input, the second gives the speed and
the dispersion, and the third is predicted. The truth is that of a slug released at x = 0."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def slug(t, x, speed=1.2, dispersion=0.35):
    return (
        x / np.sqrt(t + 1e-9) ** 3 * np.exp(-((x - speed * t) ** 2) / (4 * dispersion * t + 1e-9))
    )


rng = np.random.default_rng(0)
logged, sampled = np.linspace(0, 30, 151), np.arange(4.0, 20, 0.5)
inlet = {"t": logged, "inlet": slug(logged, 5)}
well = {"t": sampled, "x": 12, "c": slug(sampled, 12) + rng.normal(0, 0.005, len(sampled))}

unknown = {"v": epgp.Unknown(), "D": epgp.Unknown()}
aquifer = epgp.PDE("c_t = D*c_xx - v*c_x", inputs="inlet", parameters=unknown)
conditions = ["c = 0 on t = 0", "c = inlet on x = 5", "c = 0 on x = inf"]
posterior = epgp.fit(aquifer, [inlet, well], conditions=conditions, domain={"x": (5, 22)})

far = posterior.predict({"t": logged, "x": 22})
error = np.abs(far.mean["c"] - slug(logged, 22)).max()
print(posterior.parameters, f"largest error at the third well: {error:.1e}", sep="\n")

figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
ax.plot(logged, inlet["inlet"], color="C2", label="input, 5 m")
ax.plot(logged, posterior.predict({"t": logged, "x": 12}).mean["c"], color="C0", label="fit, 12 m")
ax.plot(sampled, well["c"], ".", color="C0")
band = far.mean["c"] - 2 * far.std["c"], far.mean["c"] + 2 * far.std["c"]
ax.fill_between(logged, *band, color="C1", label="prediction, 22 m")
ax.plot(logged, slug(logged, 22), "k--", linewidth=1, label="truth")
ax.set(xlabel="t (days)", ylabel="concentration")
ax.legend(fontsize="small")
figure.savefig("tracer.png")
