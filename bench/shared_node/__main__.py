from bench import trials
from bench.shared_node import cost, hog

TRIALS = {
    "hog": trials.Trial("A team's hog, by the class that it claims", hog.play, seconds=10),
    "cost": trials.Trial("The agent among 110 pods", cost.play, ",".join(cost.ARMS), 30),
}

if __name__ == "__main__":
    trials.run("shared-node", TRIALS, "kernel,olap,oltp")
