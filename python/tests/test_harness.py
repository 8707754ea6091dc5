"""The backend against the harness's own, which needs its packages and $CORVID_REFERENCE."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from conftest import CHECKOUT
from lm_eval.api.instance import Instance
from lm_eval.tasks import TaskManager

import corvid
from corvid.harness import CorvidLM

RECORDED = Path(os.environ["CORVID_REFERENCE"], "harness")
FIGURES = json.loads((RECORDED / "figures.json").read_text())
recorder = runpy.run_path(str(CHECKOUT / "tests/reference/harness.py"))

pytestmark = pytest.mark.filterwarnings("ignore::corvid.CorvidWarning")


def requests(*arguments: tuple[Any, ...]) -> list[Instance]:
    return [Instance("loglikelihood", {}, own, 0) for own in arguments]


@pytest.fixture(scope="module", params=["without BOS", "with BOS"])
def both(request: pytest.FixtureRequest, tiny: str) -> tuple[CorvidLM, Any]:
    name = tiny if request.param == "with BOS" else FIGURES["model"]
    return CorvidLM(name, precision="f32"), recorder["load"](name, "float32", 1)


def test_every_figure_is_the_one_that_the_harness_recorded() -> None:
    """The model's context is so short that some prompts are cut, and articles have many windows."""
    recorder["serve_from"](RECORDED / "datasets")
    manager, ours = TaskManager(), CorvidLM(FIGURES["model"], precision="f32")
    for case in FIGURES["cases"]:
        found = recorder["figures"](manager, ours, case["task"], case["limit"])
        assert found["metrics"] == pytest.approx(case["metrics"], rel=1e-4), case["task"]
        assert found["replies"] == case["replies"]


def test_scores_follow_the_harnesss_rules_at_every_boundary(both: tuple[CorvidLM, Any]) -> None:
    ours, theirs = both
    start = theirs.tokenizer.bos_token
    [greedy] = theirs.generate_until(requests(("The cat", {"max_gen_toks": 1})))
    long = "The quick brown fox jumps over the lazy dog. " * 40
    asked = requests(
        ("The cat", greedy),
        ("The cat", " sat"),
        ("The cat ", "sat"),
        ("Answer:\n\n", "yes"),
        # A token of the joined text spans each of these joins.
        ("It is unbeliev", "able that"),
        ("th", "e cat"),
        ("", "Hello there"),
        ("", f"{start}Hello there"),
        (f"{start}Hello", " there"),
        ("猫は", "眠る"),
        (long, " The"),
        (long, " A cat"),
    )
    # Asked together, the harness gives a wrong score to one of two cuts of the same tokens.
    found, expected = ours.loglikelihood(asked), [theirs.loglikelihood([own])[0] for own in asked]
    assert [own[0] for own in found] == pytest.approx([own[0] for own in expected], abs=1e-3)
    assert [own[1] for own in found] == [own[1] for own in expected]
    assert {own[1] for own in expected} == {False, True}

    texts = requests((long,), ("a",), (f"{start}b",))
    assert ours.loglikelihood_rolling(texts) == pytest.approx(
        theirs.loglikelihood_rolling(texts), rel=1e-5
    )


def test_a_cut_prompt_is_named_in_a_warning() -> None:
    ours = CorvidLM(FIGURES["model"])
    with pytest.warns(corvid.CorvidWarning, match="1 of 2 prompts"):
        ours.loglikelihood(requests(("a b " * 200, "c"), ("a", " b")))


def test_a_chat_is_rendered_and_answered_as_by_transformers(tiny: str) -> None:
    ours, theirs = CorvidLM(tiny), recorder["load"](tiny, "float32", 1)
    roles = ["system", "user", "assistant", "user", "assistant"]
    chat = [{"role": role, "content": f"Turn {place}:"} for place, role in enumerate(roles)]
    for turns, opens_a_turn in [(chat[:4], True), (chat, False)]:
        text = ours.apply_chat_template(turns, opens_a_turn)
        assert text == theirs.apply_chat_template(turns, opens_a_turn)
        [(found, _)], [(expected, _)] = (
            own.loglikelihood(requests((text, "yes"))) for own in (ours, theirs)
        )
        assert found == pytest.approx(expected, abs=1e-3)
    assert ours.chat_template(True) == theirs.chat_template(True)
    assert ours.tokenizer_name != CorvidLM(tiny, chat_template="vicuna").tokenizer_name


@pytest.mark.parametrize(
    "arguments",
    [{"num_beams": 4}, {"top_p": 0.9, "temperature": 1}, {"max_length": 9}, {"do_sample": True}],
)
def test_an_unsupported_argument_is_refused_by_name(
    model: corvid.Model, arguments: dict[str, Any]
) -> None:
    with pytest.raises(corvid.BadInput, match=next(iter(arguments))):
        CorvidLM(model).generate_until(requests(("a", arguments)))


def test_only_a_temperature_makes_repeats_differ(model: corvid.Model) -> None:
    def count(**arguments: Any) -> int:
        asked = requests(("a", {"max_gen_toks": 12, **arguments})) * 3
        return len(set(CorvidLM(model).generate_until(asked)))

    assert (count(top_p=0.9, num_beams=1), count(temperature=2, top_p=1.0)) == (1, 3)


def test_the_harnesss_command_line_runs_a_task_of_ones_own(model: corvid.Model, tiny: str) -> None:
    Path("rows.jsonl").write_text('{"question": "1 + 1 =", "options": ["2", "11"]}')
    task = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "rows.jsonl"}, "cache_dir": "cache"},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "{{question}}",
        "doc_to_choice": "options",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    Path("sums.yaml").write_text(json.dumps(task))
    flags = "--model corvid --tasks sums --include_path . --batch_size 8 --apply_chat_template"
    words = [*flags.split(), "--model_args", f"pretrained={tiny},threads=1"]
    command = [sys.executable, "-m", "corvid.harness", *words]
    subprocess.run([*command, "--log_samples", "--output_path", "out"], check=True)
    [samples] = Path("out").rglob("samples_*.jsonl")
    found = [float(own[0]) for own in json.loads(samples.read_text())["filtered_resps"]]
    [expected] = corvid.score(model, [([{"role": "user", "content": "1 + 1 ="}], ["2", "11"])])
    assert found == pytest.approx(expected.logprobs)
