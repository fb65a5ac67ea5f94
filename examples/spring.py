"""A damped spring from five noisy points, beside a plain Gaussian process. The equation leaves two
numbers to find, so five points are plenty. A squared-exponential kernel has nothing to go on
between them, even when it is given the length scale that comes closest to the truth."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def truth(t):
    return np.exp(-t) * np.cos(3 * t)


def plain_gp(scale):
    def kernel(a, b):
        return np.exp(-0.5 * (np.subtract.outer(a, b) / scale) ** 2)

    cross = kernel(t, times)
    gain = np.linalg.solve(kernel(t, t) + noise**2 * np.eye(len(t)), cross)
    return y @ gain, np.sqrt(1 - (gain * cross).sum(axis=0))


noise, t, times = 0.02, np.linspace(0, 5, 5), np.linspace(0, 5, 200)
y = truth(t) + np.random.default_rng(0).normal(0, noise, 5)
posterior = epgp.fit(epgp.PDE("y'' + 2*y' + 10*y = 0"), {"t": t, "y": y}, noise=noise)

error = np.abs(posterior.predict({"t": times}).mean["y"] - truth(times)).max()
plain_fits = [plain_gp(scale) for scale in np.geomspace(0.1, 5, 30)]
mean, std = min(plain_fits, key=lambda fit: np.abs(fit[0] - truth(times)).max())
print(f"largest error: {error:.1e}; plain GP: {np.abs(mean - truth(times)).max():.1e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
posterior.plot(ax=left)
right.plot(times, mean)
right.fill_between(times, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25)
right.plot(t, y, "ko", markersize=4)
for ax, title in ((left, "with the equation"), (right, "plain GP")):
    ax.plot(times, truth(times), "k--", linewidth=1, label="truth")
    ax.set(title=title, xlabel="t", ylim=(-2, 2))
left.legend(loc="lower right", fontsize="small")
figure.savefig("spring.png")
