"""One class's linear SVM, trained by hard negative mining in bounded memory."""

import warnings

import numpy as np

HARD_MARGIN, EASY_MARGIN = -1.0001, -1.2
NEW_NEGATIVES_PER_REFIT = 2000
POSITIVE_WEIGHT, INTERCEPT_SCALING = 2, 10
ABSENT_CLASS_MARGIN = -20.0

# A kernel and a bias. A scalar stands for a constant array.
type LinearModel = tuple[np.ndarray | float, np.ndarray | float]


class ReservoirSampler:
    """A uniform sample of at most `capacity` rows, however many are added."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._capacity, self._rng = capacity, rng
        self._added_count = 0
        self._rows: list[np.ndarray] = []

    def add(self, row: np.ndarray) -> None:
        self._added_count += 1
        if len(self._rows) < self._capacity:
            self._rows.append(row.copy())  # a view would keep all of its image's features alive
        elif (index := self._rng.integers(self._added_count)) < self._capacity:
            self._rows[index] = row.copy()

    def to_array(self) -> np.ndarray:
        return np.array(self._rows)


class HardNegativeSVM:
    """Fits features [N, C] times `scale`, and caches at most `capacity` negatives."""

    def __init__(self, positives: np.ndarray, scale: float, cost: float, capacity: int) -> None:
        self.negatives: list[np.ndarray] = []
        self._positives, self._scale, self._cost, self._capacity = positives, scale, cost, capacity
        self._new_negative_count = 0
        self._kernel: np.ndarray | None = None
        self._bias = 0.0

    def mine_negatives(self, negatives: np.ndarray) -> None:
        """Caches those of one image's negatives [N, C] that violate the margin."""
        if not len(self._positives) or not len(negatives):
            return
        if self._kernel is not None:
            negatives = negatives[negatives @ self._kernel + self._bias > HARD_MARGIN]
        self.negatives.append(negatives)
        self._new_negative_count += len(negatives)
        max_new_count = min(NEW_NEGATIVES_PER_REFIT, self._capacity)
        if self._kernel is None or self._new_negative_count > max_new_count:
            self._refit()

    def compute_weights(self) -> LinearModel:
        """Returns the kernel [C, 1] and the bias, for unscaled features."""
        if self._new_negative_count:
            self._refit()
        if self._kernel is None:
            return 0, 1.0 if len(self._positives) else ABSENT_CLASS_MARGIN
        return self._kernel[:, None], self._bias

    def _refit(self) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        negatives = np.concatenate(self.negatives)
        labels = np.repeat([1, 0], [len(self._positives), len(negatives)])
        svm = LinearSVC(
            C=self._cost,
            loss="hinge",
            class_weight={1: POSITIVE_WEIGHT},
            intercept_scaling=INTERCEPT_SCALING,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(np.concatenate([self._positives, negatives]) * self._scale, labels)
        self._kernel = (svm.coef_[0] * self._scale).astype(np.float32)
        self._bias = svm.intercept_[0]
        margins = negatives @ self._kernel + self._bias
        kept_count = min(self._capacity, max((margins >= EASY_MARGIN).sum(), 1))
        self.negatives = [negatives[np.argsort(-margins)[:kept_count]]]
        self._new_negative_count = 0
