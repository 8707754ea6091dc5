"""Each call gives what the program that Cargo built does."""

import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import corvid

Program = Callable[..., str]
CHAT = [{"role": "user", "content": "Hi"}]


def test_replies_are_the_score_commands(
    model: corvid.Model, tiny: str, cargo_build: Program
) -> None:
    lines = [
        {"context": "[1] [2] [", "choices": ["3", "4"]},
        {"messages": CHAT, "choices": ["a", "bc"]},
        {"messages": CHAT, "stop": ["]"], "max_tokens": 5},
    ]
    printed = cargo_build("score", "--model", tiny, "-", stdin="\n".join(map(json.dumps, lines)))
    *scores, text = map(json.loads, printed.splitlines())
    scored = corvid.score(model, [("[1] [2] [", ["3", "4"]), (CHAT, ("a", "bc"))])
    expected = [choice["logprob"] for own in scores for choice in own["choices"]]
    assert list(scored.to_pandas()["logprob"]) == expected
    assert [own.best for own in scored] == [own["best"] for own in scores]
    [generated] = corvid.generate(tiny, [CHAT], stop="]", max_tokens=5)
    assert (generated.text, generated.cut_off) == (text["text"], text["finish"] == "length")


def test_replies_keep_their_order_when_prompts_are_regrouped(model: corvid.Model) -> None:
    requests = [("ab"[place % 2] * 60 + str(9 - place), ["x"]) for place in range(9)]
    with ThreadPoolExecutor(3) as threads:
        alone = threads.map(lambda own: corvid.score(model, [own])[0], requests)
    assert corvid.score(model, requests) == list(alone)


def test_a_seed_decides_the_draws(model: corvid.Model) -> None:
    def texts(seed: int) -> list[str | None]:
        replies = corvid.generate(model, ["a"] * 3, max_tokens=12, temperature=2, seed=seed)
        return [own.text for own in replies]

    assert texts(1) == texts(1) and len({*texts(1), *texts(2)}) == 6


def test_a_run_has_the_commands_folder_and_trials(
    model: corvid.Model, tiny: str, cargo_build: Program
) -> None:
    printed = cargo_build("run", "--model", tiny, "--limit", "3", "--seed", "7")
    Path("runs").rename("theirs")
    run = corvid.run(model, limit=3, seed=7)
    theirs = Path("theirs", run.folder.name)
    assert (run.folder / "trials.jsonl").read_bytes() == (theirs / "trials.jsonl").read_bytes()
    assert run.json == json.loads((theirs / "summary.json").read_text())["tasks"]
    assert printed.startswith(str(run))
    trials, scores = run.trials(), run.to_pandas().set_index(["task", "measure"])
    matrices = trials[trials["task"] == "digit-matrices"]
    assert scores["value"]["digit-matrices", "choice_accuracy"] == matrices["choice_correct"].mean()
    assert set(run.by("problem_type")["problem_type"]) >= set(matrices["condition.problem_type"])


def test_a_tasks_own_options_reach_it(model: corvid.Model) -> None:
    run = corvid.run(model, "n-back/verbal", limit=2, options={"n": [2, 3], "forced-choice": True})
    trials = run.trials()
    assert set(trials["condition.n"]) == {2, 3} and trials["chosen"].notna().all()


def test_a_comparison_is_the_commands_with_a_worker_for_each_side(
    tiny: str, cargo_build: Program
) -> None:
    flags = "--precision f32,q8_0 --limit 4 --kl-tokens 50 --timing-rounds 0 --out a --json"
    theirs = json.loads(cargo_build("compare", "--model", tiny, *flags.split()))
    ours = corvid.compare(tiny, precision=["f32", "q8_0"], limit=4, kl_tokens=50, timing_rounds=0)
    assert ours.json["pairs"] == theirs["pairs"]
    assert list(ours.to_pandas()["kl"]) == [pair["kl"] for pair in theirs["pairs"]]
    assert (ours.sides()["peak_bytes"] > 0).all() and (ours.folder / "report.html").is_file()


def test_runs_can_be_compared(model: corvid.Model, tiny: str) -> None:
    runs = [
        corvid.run(model, "digit-matrices", limit=4),
        corvid.run(tiny, "digit-matrices", limit=4, precision="q4_0"),
    ]
    [base, other] = [own.json["digit-matrices"]["metrics"]["accuracy"]["value"] for own in runs]
    [row, _] = corvid.compare(runs=runs).rows()
    assert (row["base_value"], row["other_value"], row["n"]) == (base, other, 4)
    assert "q4_0" in row["side"] and row["kl"] > 0


def test_a_benchmark_keeps_its_record(tiny: str) -> None:
    speed = corvid.bench(
        tiny, prompt=8, generate=2, streams=[1, 2], limit=0, repeats=1, threads=1, out="a.json"
    )
    assert speed.json == json.loads(Path("a.json").read_text())
    tests = [(row["test"], row["streams"]) for row in speed.rows()]
    assert tests == [("prefill", None), ("decode", 1), ("decode", 2)]
    assert speed.json["peak_bytes"] > 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _, __: corvid.Model("./nowhere"), "nowhere"),
        (lambda _, tiny: corvid.Model(tiny, precision="q9"), "q9"),
        (lambda _, tiny: corvid.Model(tiny, dtype="f32"), "dtype"),
        (lambda model, _: corvid.run(model, limit=-1), "limit"),
        (lambda model, _: corvid.run(model, precision="f32"), "precision"),
        (lambda model, _: corvid.run(model, "digit-matrix"), "digit-matrix"),
        (lambda model, _: corvid.score(model, [("a", "bc")]), "list of choices"),
        (lambda model, _: corvid.generate(model, [[{**CHAT[0], "name": "x"}]]), "only the strings"),
        (lambda model, _: corvid.generate(model, "a", temperature=-1), "temperature"),
        (lambda model, _: corvid.generate(model, ["a", "b" * 9000]), "index 1.*context"),
        (lambda _, __: corvid.compare(runs=["a", "b"], precision="f32"), "precision"),
        (lambda _, __: corvid.compare(), "model"),
        (lambda model, _: corvid.compare(model), "pass the name"),
        (lambda model, _: corvid.generate(model, CHAT), "one prompt"),
    ],
)
def test_bad_input_is_an_exception_that_names_it(
    model: corvid.Model, tiny: str, call: Callable[..., object], words: str
) -> None:
    with pytest.raises(corvid.BadInput, match=words):
        call(model, tiny)


def test_a_failed_request_may_be_kept(model: corvid.Model) -> None:
    good, bad = corvid.score(model, [("a", ["b"]), ("a" * 9000, ["b"])], strict=False)
    assert good.error is None and good.logprobs and "context" in bad.error and not bad.logprobs


def test_failed_items_bring_a_warning_on_every_run(model: corvid.Model) -> None:
    items = [{"context": text, "answer": "b"} for text in ("a", "a" * 9000)]
    Path("mine.jsonl").write_text("\n".join(map(json.dumps, items)))
    for _ in range(2):
        with pytest.warns(corvid.CorvidWarning, match="1 items had a request fail"):
            corvid.run(model, Path("mine.jsonl"))


def test_a_table_keeps_text_as_text(model: corvid.Model) -> None:
    page = corvid.score(model, [("<b>&", ["<i>"])])._repr_html_()
    assert "<td>&lt;b&gt;&amp;</td><td>&lt;i&gt;</td>" in page


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_model_is_refused(model: corvid.Model) -> None:
    if (child := os.fork()) == 0:
        try:
            corvid.generate(model, "a")
        except corvid.BadInput:
            os._exit(7)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
