"""Offset-free predictive control of a simulated tank, on a learned model exported to CasADi.

The pump's flow saturates and the tank drains as the square root of its level. The controller
knows neither: it sees only a record of the pump's command and the measured level. After that
record the plant's gain changes by 30%, and the model is not told.

What a free run leaves unexplained is a disturbance d on the output. The model lets d fade, as it
did in training. A controller has to take it as lasting, or it settles beside its target:

    level(t) = model(t) + d,    d <- d + TRACKING · (measured - model - d)
"""

import casadi
import numpy as np

import streamgp
from streamgp.export import to_casadi

HORIZON, NOISE, TRACKING = 15, 0.005, 0.4
TARGETS, TOLERANCE = (0.4, 0.9, 0.6), 0.01
random = np.random.default_rng(0)


def tank(level, command):
    """The level one sample later."""
    return max(level + 0.25 * np.tanh(2 * command) - 0.2 * np.sqrt(level), 0.0)


def experiment(n):
    """Random steps of the command, and the measured level."""
    commands, levels = np.repeat(random.uniform(0.1, 1.0, n // 10), 10), [0.5]
    for command in commands[:-1]:
        levels.append(tank(levels[-1], command))
    return commands, levels + NOISE * random.standard_normal(n)


def planner(step):
    """A solver for the commands that bring the model's level to a target, gently."""
    commands = casadi.SX.sym("commands", HORIZON)
    start = casadi.SX.sym("start", step.size1_in("x"))
    target, last = casadi.SX.sym("target"), casadi.SX.sym("last")
    x, cost = start, 0.5 * casadi.sumsqr(casadi.diff(casadi.vertcat(last, commands)))
    for k in range(HORIZON):
        x, level = step(x, commands[k])
        cost += (level - target) ** 2
    problem = {"x": commands, "p": casadi.vertcat(start, target, last), "f": casadi.cse(cost)}
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-6}}
    return casadi.nlpsol("planner", "ipopt", problem, quiet)


def control(solve, twin, level, command, gain, tracking):
    """The mean level at the end of each target's turn. `twin` is the model, running free."""
    plan, disturbance, reached = np.full(HORIZON, command), 0.0, []
    for target in TARGETS:
        levels = []
        for _ in range(60):
            given = [*twin.state, target - disturbance, plan[0]]
            plan = solve(x0=plan, p=given, lbx=0.1, ubx=1.0)["x"].full().ravel()
            measured = gain * level + NOISE * random.standard_normal()
            disturbance += tracking * (measured - twin.step(plan[0]) - disturbance)
            levels.append(gain * level)
            level = tank(level, plan[0])
        reached.append(np.mean(levels[-15:]))
    return np.array(reached)


def main():
    u, y = experiment(3000)
    model = streamgp.Identifier(feedthrough=False, input_lags=4, output_lags=4).fit(u, y)
    print(model.summary())
    solve = planner(to_casadi(model))

    print(f"\n{'targets':32}", *(f"{target:.3f}" for target in TARGETS))
    for gain, tracking in ((0.7, TRACKING), (1.3, TRACKING), (1.3, 0.0)):
        reached = control(solve, model.stepper(u, y), tank(y[-1], u[-1]), u[-1], gain, tracking)
        case = f"gain x {gain}, {'with' if tracking else 'without'} disturbance"
        print(f"{case:32}", *(f"{level:.3f}" for level in reached))
        if tracking and (miss := np.abs(reached - TARGETS).max()) > TOLERANCE:
            raise SystemExit(f"the level missed a target by {miss:.3f}")


if __name__ == "__main__":
    main()
