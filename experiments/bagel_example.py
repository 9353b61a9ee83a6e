"""Write zinflate/examples/symptoms.csv: 120 people in two clusters, with five drugs and three symptoms."""

from pathlib import Path

import numpy as np
import pandas as pd

from zinflate.engines.bagel.simulation import StatedModel

ITEMS, DRUGS = ["sleep", "appetite", "mood"], ["tdf", "abc", "ftc", "efv", "dtg"]
# Cluster, drug, item: the effect at the first visit, what smoking adds, and the change in a year.
EDGES = {
    (0, "efv", "sleep"): (3.0, 0.0, -0.3),
    (0, "efv", "mood"): (1.5, 1.0, 0.0),
    (0, "tdf", "appetite"): (2.0, 0.0, 0.0),
    (1, "dtg", "sleep"): (1.5, 0.0, 0.3),
    (1, "abc", "mood"): (-2.5, 0.0, 0.0),
}


def truth():
    effects = np.zeros((2, len(DRUGS), len(ITEMS), 3))
    for (cluster, drug, item), values in EDGES.items():
        effects[cluster, DRUGS.index(drug), ITEMS.index(item)] = values
    # The intercept, a year of age and smoking.
    covariate_effects = [
        [[-2.8, 0.04, 0.5], [-0.8, 0.0, 0.8], [-0.7, 0.0, 0.0]],
        [[0.3, 0.0, 0.5], [4.0, -0.04, 0.0], [2.8, 0.0, 0.6]],
    ]
    correlation = [[1, 0.3, 0.6], [0.3, 1, 0.4], [0.6, 0.4, 1]]
    parameters = covariate_effects, effects[..., :2], effects[..., 2], correlation, (0, 1.5, 3), (0.6, 0.4)
    return StatedModel(ITEMS, DRUGS, ["age", "smoker"], ["smoker"], *parameters)


def example(people=120):
    random = np.random.default_rng(0)
    person = np.arange(people).repeat(random.integers(5, 11, people))
    visits = pd.DataFrame({"id": person + 1})
    visits["years"] = visits.groupby("id").cumcount() / 2
    visits["age"] = random.normal(45, 8, people).round()[person] + visits.years
    visits["smoker"] = random.binomial(1, 0.4, people)[person]
    visits[DRUGS] = random.binomial(1, [0.55, 0.4, 0.6, 0.45, 0.45], (len(person), len(DRUGS)))
    data = truth().simulate(visits, seed=1)
    data[ITEMS] = data[ITEMS].astype("Int64").mask(random.random((len(data), len(ITEMS))) < 0.03)
    return data


if __name__ == "__main__":
    example().to_csv(Path(__file__).parents[1] / "zinflate" / "examples" / "symptoms.csv", index=False)
