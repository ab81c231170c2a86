import itertools
import random
import string

import pytest

from data_prep.validation.class_names import find_typos


@pytest.mark.parametrize("typo", ["persn", "preson", "persons", "perzon", "Person", "per son"])
def test_rare_name_one_edit_away_is_a_typo(typo):
    assert find_typos({"person": 40, typo: 1, "dog": 30}) == {typo: "person"}


@pytest.mark.parametrize(
    "counts",
    [
        {"black-king": 30, "black-knight": 3, "white-king": 30},
        {"cat": 30, "car": 1, "male": 30, "female": 1},
        {"horse": 30, "house": 25},
        {"camera1": 30, "camera2": 1, "grade_a": 30, "grade_b": 1},
    ],
)
def test_distinct_names_are_not_typos(counts):
    assert find_typos(counts) == {}


def test_systematic_names_are_not_typos():
    rng = random.Random(0)
    codes = itertools.islice(itertools.product(string.ascii_lowercase, repeat=3), 500)
    assert find_typos({f"product{''.join(code)}": rng.randint(1, 99) for code in codes}) == {}
