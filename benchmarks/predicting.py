"""Models that predict, and users' own: `python -m benchmarks.predicting DATA [PART...]`."""

from pathlib import Path
from statistics import mean

import pandas as pd
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold

from gradrail._spec import revise
from gradrail._spec.documents import read_document

from .real_files import Bench, main

EXAMPLES = Path(__file__).parents[1] / "examples"
_NOISY = {"nan", "diverged", "clip_rate"}


def example(name: str, path: Path, **changes: object) -> dict[str, object]:
    return revise(read_document(EXAMPLES / name), {"data": {"path": str(path)}, **changes})


def lstm(bench: Bench) -> None:
    job = bench.run("lstm", example("text/lstm.yaml", bench.data / "tinyshakespeare.txt"))
    loss = mean(step["model/loss"] for step in bench.client.metrics(job)[1900:2000])
    print(f"  training loss over steps 1,901 to 2,000: {loss:.3f}")
    print((bench.folder / "lstm/samples.txt").read_text())
    bench.expect(job.latest["eval/loss"] <= 1.65, "the LSTM reaches 1.65 nats")
    bench.expect(loss < 1.7, "its training loss is under 1.7 by step 2,000")
    bench.expect(bench.seconds <= 300 and not bench.alerts & _NOISY, "in 5 quiet minutes")


def transformer(bench: Bench) -> None:
    spec = example("text/transformer.yaml", bench.data / "tinyshakespeare.txt")
    job = bench.run("transformer", spec)
    bench.expect(job.latest["eval/loss"] <= 1.9, "the transformer reaches 1.9 nats")
    bench.expect(bench.seconds <= 300 and not bench.alerts & _NOISY, "in 5 quiet minutes")


def blow_up(bench: Bench) -> None:
    for seed in range(3):
        spec = example("text/blow-up.yaml", bench.data / "tinyshakespeare.txt", seed=seed)
        bench.run("clipped", spec)
        print(" ", bench.run("not clipped", {**spec, "clipping": "none"}, "failed").reason)


def classifiers(bench: Bench) -> None:
    for name, data in {
        "digits": {"builtin": "digits"},
        "mnist": {"path": bench.data / "mnist"},
        "adult": {"path": bench.data / "tables/adult.csv", "label": "income"},
    }.items():
        bench.run(name, {"task": "classifier", "data": data})
        bench.expect(not bench.alerts & _NOISY, f"the {name} classifier is quiet")


def regression(bench: Bench) -> None:
    """The defaults were chosen on other folds of the wine. They never saw the other two tables."""
    x, y = make_friedman1(5000, noise=1, random_state=0)
    for name, table in {
        "wine": pd.read_csv(bench.data / "tables/winequality-red.csv", sep=None, engine="python"),
        "diabetes": load_diabetes(as_frame=True, scaled=False).frame,
        "friedman": pd.DataFrame(x).add_prefix("x").assign(y=y),
    }.items():
        label, ours, theirs = table.columns[-1], [], []
        for rows in KFold(5, shuffle=True, random_state=0).split(table):
            train, test = (table.iloc[it] for it in rows)
            train.to_csv(own := bench.folder / "train.csv", index=False)
            test.to_csv(held := bench.folder / "test.csv", index=False)
            spec = {"task": "regression", "data": {"path": own, "label": label}}
            job = bench.run(name, spec | {"eval": {"data": {"path": held}}})
            trees = HistGradientBoostingRegressor().fit(train.drop(columns=label), train[label])
            ours.append(job.latest["eval/rmse"])
            theirs.append(
                root_mean_squared_error(test[label], trees.predict(test.drop(columns=label)))
            )
        print(f"  RMSE on {name}: {mean(ours):.4g}, and {mean(theirs):.4g} for boosted trees")
        bench.expect(name != "wine" or mean(ours) <= 1.05 * mean(theirs), "wine within 5%")


def own_models(bench: Bench) -> None:
    for name in ("autoencoder", "vae", "diffusion"):
        code = {"path": str(EXAMPLES / f"own-model/{name}.py")}
        job = bench.run(name, example(f"own-model/{name}.yaml", bench.data / "mnist", code=code))
        print(" ", job.verdict.message)
        bench.expect(job.verdict.status == "good" and not bench.alerts, f"the {name} is good")


if __name__ == "__main__":
    main(lstm, transformer, blow_up, classifiers, regression, own_models)
