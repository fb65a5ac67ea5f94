"""Two pendulums of lengths 1 and 2 hang from one bar, whose acceleration is the input u.
Conditioning on a swinging state at t = 0 and on rest at t = 4 plans an input that joins them.
SciPy's ODE solver then applies that input, and the error is how far from rest it ends."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import epgp

bipendulum = epgp.PDE("a'' + 9.81*a = u; 2*b'' + 9.81*b = u", unknowns="a b u")
start, goal = {"a": 0.2, "b": -0.1, "a'": 0, "b'": 0.3}, {"a": 0, "b": 0, "a'": 0, "b'": 0}
states = {"t": [0, 4]} | {name: [start[name], goal[name]] for name in start}
plan = epgp.fit(bipendulum, states, noise=0)

times = np.linspace(0, 4, 801)
planned = plan.predict({"t": times}).mean
control = CubicSpline(times, planned["u"])


def motion(t, state):
    a, b, a_speed, b_speed = state
    return a_speed, b_speed, control(t) - 9.81 * a, (control(t) - 9.81 * b) / 2


path = solve_ivp(motion, (0, 4), list(start.values()), t_eval=times, rtol=1e-10, atol=1e-12).y
error = np.abs(path[:, -1] - list(goal.values())).max()
print(f"distance from the goal: {error:.1e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.plot(times, planned["u"], color="C2")
left.set(xlabel="t (s)", ylabel="planned input u (m/s²)")
right.plot(times, planned[["a", "b"]], label=["length 1, planned", "length 2, planned"])
right.plot(times[::20], path[:2, ::20].T, "k.", markersize=4, label=["SciPy", None])
right.set(xlabel="t (s)", ylabel="angle (rad)")
right.legend(fontsize="small")
figure.savefig("control.png")
