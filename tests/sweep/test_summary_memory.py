"""The plan counts what a rule of inference needs to summarise a task."""

import numpy as np
import pytest

import adn_jax as adn


def test_a_rule_that_compares_all_pairs_of_rows_is_refused():
    x = np.random.default_rng(0).normal(size=(50_000, 2))
    rule = adn.tasks.Inference(lambda x, valid, key: (x @ x.T).max(), lambda top, x: top * x[:, 0])
    changes = {"task.source": [(x, x[:, 0] > 0)] * 2, "variants": "u_u", "model.hidden": 64}
    changes |= {"task.scenario": "domain", "task.inference": rule, "model.kappa": 0.25}
    with pytest.raises(adn.InputError, match=r"one run needs about .* the budget is 2.00 GB"):
        adn.dry_run(adn.preset("own_data", changes), memory_gb=2)
