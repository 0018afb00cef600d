"""The deep networks against TMVA's on the CPU, and against a bare PyTorch loop.

All sides have the same events, layers, threads, epochs, batch size and Adam step, with no dropout and no
early stopping. They run in turn, with each of three seeds. A time is the least of those, and an AUC the mean.

- hepmva's fit includes converting and scaling its input, building each batch and clipping gradients.
- PyTorch's is just the loop, on scaled and padded tensors.
- TMVA's is its own figure for training, which includes copying events to its tensors. It must hold one batch
  back for validation, and scores that only before the first epoch and after the last.
"""

import importlib.util
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from benchmarks import deep_problems, tmva
from benchmarks.measures import compute_auc, print_row
from benchmarks.problems import Events
from hepmva import methods
from hepmva.runtime import threads

SEEDS = (1, 2, 3)
BATCH_SIZE = 100
TEST_EVENTS = 10_000


class TimedScores(NamedTuple):
    scores: np.ndarray
    fitting: float
    scoring: float


def _time_fit_and_score(fit: Callable[[], object], score: Callable[[], np.ndarray]) -> TimedScores:
    start = time.perf_counter()
    fit()
    fitted = time.perf_counter()
    return TimedScores(score(), fitted - start, time.perf_counter() - fitted)


def _remove_padding(padded: np.ndarray) -> ak.Array:
    present = ~np.isnan(padded[:, :, 0])
    return ak.unflatten(padded[present], present.sum(axis=1))


@dataclass(frozen=True)
class DeepBenchmark:
    method: str
    layers: dict[str, Any]
    """As options of the method."""
    toy: Callable[[int], Events]
    events: int
    epochs: int
    learning_rate: float = 0.003
    with_tmva: bool = False

    def __call__(self) -> None:
        if not importlib.util.find_spec("torch"):
            print("  skipped: install the deep extra")
            return
        events = self.toy(self.events + TEST_EVENTS)
        train, test = events[: self.events], events[self.events :]
        candidates = {"hepmva": DeepBenchmark._run_hepmva, "PyTorch": DeepBenchmark._run_pytorch}
        # Imports and compiled kernels are loaded before the clock starts.
        for run in candidates.values():
            run(replace(self, epochs=1), train[:500], test[:500], 0)
        if self.with_tmva and tmva.is_installed():
            candidates["TMVA"] = DeepBenchmark._run_tmva
        elif self.with_tmva:
            print("  TMVA skipped: set HEPMVA_TEST_ROOT")
        rounds = [[run(self, train, test, seed) for run in candidates.values()] for seed in SEEDS]
        times = np.min([[(item.fitting, item.scoring) for item in outcomes] for outcomes in rounds], axis=0)
        areas = np.array([[compute_auc(item.scores, test) for item in outcomes] for outcomes in rounds]).T
        print_row("", "fit [s]", "score [s]", "AUC", "its spread", "fit ratio", "score ratio")
        for name, seconds, area in zip(candidates, times, areas, strict=True):
            ratios = [] if name == "hepmva" else [f"{ratio:.2f}x" for ratio in seconds / times[0]]
            print_row(
                name, f"{seconds[0]:.2f}", f"{seconds[1]:.3f}", f"{area.mean():.4f}", f"{area.std(ddof=1):.4f}", *ratios
            )

    def _run_hepmva(self, train: Events, test: Events, seed: int) -> TimedScores:
        estimator = {"cnn": methods.CNN, "rnn": methods.RNN, "attention": methods.Attention}[self.method](
            **self.layers,
            epochs=self.epochs,
            batch_size=BATCH_SIZE,
            learning_rate=self.learning_rate,
            dropout=0,
            early_stopping=False,
            device="cpu",
            seed=seed,
        )
        x, queries = (item.x if self.method == "cnn" else _remove_padding(item.x) for item in (train, test))
        return _time_fit_and_score(lambda: estimator.fit(x, train.y), lambda: estimator.decision_function(queries))

    def _run_pytorch(self, train: Events, test: Events, seed: int) -> TimedScores:
        import torch

        from benchmarks import deep_torch

        torch.manual_seed(seed)
        torch.set_num_threads(threads.get_thread_count())
        network = deep_torch.Classifier(self.method, train.x.shape[1:], **self.layers)
        x, queries = deep_torch.to_tensors(train.x), deep_torch.to_tensors(test.x)
        y = torch.from_numpy(train.y).float()
        return _time_fit_and_score(
            lambda: deep_torch.train_network(network, *x, y, self.epochs, BATCH_SIZE, self.learning_rate),
            lambda: deep_torch.score_events(network, *queries),
        )

    def _run_tmva(self, train: Events, test: Events, seed: int) -> TimedScores:
        epochs = self.epochs
        options = (
            f"{self._format_tmva_layout(*train.x.shape[1:])}:Architecture=CPU:ErrorStrategy=CROSSENTROPY:VarTransform=None"
            f":WeightInitialization=XAVIER:RandomSeed={seed}:ValidationSize={BATCH_SIZE}"
            f":TrainingStrategy=Optimizer=ADAM,LearningRate={self.learning_rate},BatchSize={BATCH_SIZE},"
            f"Regularization=None,MaxEpochs={epochs},TestRepetitions={epochs},ConvergenceSteps={epochs}"
        )
        with tempfile.TemporaryDirectory() as name:
            directory, job = Path(name), Path(__file__).with_name("tmva_deep_job.py")
            np.savez(directory / "events.npz", train_x=train.x, train_y=train.y, test_x=test.x, test_y=test.y)
            # As in ROOT's tutorials, BLAS leaves the threads to ROOT's own pool.
            tmva.run_program(
                directory,
                tmva.get_program_path("python"),
                job,
                options,
                str(threads.get_thread_count()),
                OMP_NUM_THREADS="1",
            )
            with np.load(directory / "result.npz") as result:
                return TimedScores(result["scores"], float(result["fitting"]), float(result["scoring"]))

    def _format_tmva_layout(self, rows: int, columns: int) -> str:
        """TMVA can put batch norm only after the rectifier, where the others have it before."""
        layers = self.layers
        if self.method == "rnn":
            shape, encoder = f"{rows}|{columns}", [f"LSTM|{layers['units']}|{columns}|{rows}|0|0"]
        else:
            shape, encoder = f"1|{rows}|{columns}", []
            for filters, side in zip(layers["filters"], layers["pool"], strict=True):
                encoder.append(f"CONV|{filters}|3|3|1|1|1|1|RELU")
                encoder += ["BNORM"] * layers["batch_norm"] + [f"MAXPOOL{f'|{side}' * 4}"] * (side > 1)
        head = f"RESHAPE|FLAT,DENSE|{layers['hidden']}|RELU,DENSE|1|LINEAR"
        return f"InputLayout={shape}:Layout={','.join(encoder)},{head}"


def get_cases() -> dict[str, Callable[[], None]]:
    # The comparisons with TMVA have about the layers of ROOT's tutorials, and the jets have hepmva's defaults.
    small_cnn = {"filters": (10, 10), "pool": (1, 2), "batch_norm": True, "hidden": 100}
    small_lstm = {"units": 10, "readout": "last", "hidden": 64}
    cnn = {"filters": (16, 16, 16), "pool": (2, 2, 2), "batch_norm": True, "hidden": 64}
    lstm = {"units": 64, "readout": "sum", "hidden": 64}
    attention = {"embedding": (64, 32), "layers": 2, "heads": 2, "hidden": 64}
    tutorial = partial(DeepBenchmark, events=5000, learning_rate=0.001, with_tmva=True)
    blobs = partial(tutorial, "cnn", toy=deep_problems.generate_blobs, epochs=10)
    drifts = partial(tutorial, "rnn", toy=deep_problems.generate_drifts)
    jets = partial(DeepBenchmark, toy=deep_problems.load_jet_lists, events=15_000, epochs=5)
    return {
        "deep/cnn": blobs(small_cnn),
        "deep/cnn-no-batch-norm": blobs(small_cnn | {"batch_norm": False}),
        "deep/lstm": drifts(small_lstm, epochs=20),
        "deep/lstm-64": drifts(small_lstm | {"units": 64}, epochs=10),
        "deep/jets-cnn": jets("cnn", cnn, toy=deep_problems.load_jet_images),
        "deep/jets-lstm": jets("rnn", lstm),
        "deep/jets-attention": jets("attention", attention),
        "deep/jets-deep-sets": jets("attention", attention | {"layers": 0}),
    }
