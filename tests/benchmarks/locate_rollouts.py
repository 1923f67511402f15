"""The rollouts and the accuracy of the search for an error step, by simulation. `make bench` leaves it out.

PYTHONPATH=tests python tests/benchmarks/locate_rollouts.py [SEED]
"""

import sys

from support.simulated_search import simulate

#: Steps, fails, and how the first guess is drawn.
CASES = ((12, 2000, "mixed"), (100, 500, "mixed"), (12, 400, "none"), (12, 400, "right"), (12, 400, "one step off"))

if __name__ == "__main__":
    for n_steps, n_fails, guesses in CASES:
        found = simulate(n_steps, n_fails, sys.argv[1] if len(sys.argv) > 1 else "manual", guesses)
        shares = f"{found.right:.1%} right, {found.wrong:.1%} wrong"
        print(
            f"{n_fails} fails of {n_steps} steps, guess {guesses}: {shares}, {found.rollouts:.1f} rollouts", flush=True
        )
