"""Model-predictive control of a simulated tank, on a learned model exported to CasADi.

The pump's flow saturates and the tank drains as the square root of its level. The controller
knows neither: it sees only a record of the pump's command and the measured level.
"""

import casadi
import numpy as np

import streamgp
from streamgp.export import to_casadi

HORIZON, NOISE = 15, 0.005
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
    """A solver for the commands that bring the predicted level to a target, gently."""
    commands = casadi.SX.sym("commands", HORIZON)
    start = casadi.SX.sym("start", step.size1_in("x"))
    measured, target, last = (casadi.SX.sym(name) for name in ("measured", "target", "last"))
    x, cost = start, 0.02 * casadi.sumsqr(casadi.diff(casadi.vertcat(last, commands)))
    for k in range(HORIZON):
        x, level = step(x, commands[k])
        if k == 0:
            x[0] = measured  # the present level is known
        else:
            cost += (level - target) ** 2
    given = casadi.vertcat(start, measured, target, last)
    problem = {"x": commands, "p": given, "f": casadi.cse(cost)}
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-6}}
    return casadi.nlpsol("planner", "ipopt", problem, quiet)


def main():
    u, y = experiment(3000)
    model = streamgp.Identifier(feedthrough=False, input_lags=4, output_lags=4).fit(u, y)
    print(model.summary())
    solve, past = planner(to_casadi(model)), model.stepper(u, y)

    level, plan, worst = tank(y[-1], u[-1]), np.full(HORIZON, u[-1]), 0.0
    print("\ntarget  level reached")
    for target in (0.4, 1.2, 0.7, 0.2):
        levels = []
        for _ in range(50):
            measured = level + NOISE * random.standard_normal()
            given = [*past.state, measured, target, plan[0]]
            plan = solve(x0=plan, p=given, lbx=0.1, ubx=1.0)["x"].full().ravel()
            past.step(plan[0], measured)
            level = tank(level, plan[0])
            levels.append(level)
        worst = max(worst, abs(np.mean(levels[-15:]) - target))
        print(f"{target:6.2f}  {np.mean(levels[-15:]):.3f}")
    if worst > 0.02:
        raise SystemExit(f"the level missed a target by {worst:.3f}")


if __name__ == "__main__":
    main()
