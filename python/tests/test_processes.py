"""Progress, Ctrl-C, the GIL, child processes and the installed command."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import corvid

COMMAND = Path(sys.executable).with_name("corvid")
Serve = Callable[[Callable[[Any], str]], str]


def test_an_interrupted_run_resumes_on_the_same_model(model: corvid.Model) -> None:
    def interrupt(event: corvid.Event) -> None:
        assert threading.current_thread() is threading.main_thread()
        if isinstance(event, corvid.Progress) and event.done > 0:
            signal.raise_signal(signal.SIGINT)

    def count(folder: str) -> int:
        return len(Path(folder, "trials.jsonl").read_bytes().splitlines())

    with pytest.raises(KeyboardInterrupt):
        corvid.run(model, "digit-matrices", out="a", limit=600, on_event=interrupt)
    saved, events = count("a"), []
    assert 0 < saved < 600
    corvid.run(model, "digit-matrices", out="a", limit=600, on_event=events.append)
    progress = [event.done for event in events if isinstance(event, corvid.Progress)]
    assert (progress[0], progress[-1]) == (saved, 600)
    corvid.run(model, "digit-matrices", out="b", limit=600)
    assert Path("a/trials.jsonl").read_bytes() == Path("b/trials.jsonl").read_bytes()


def test_ctrl_c_ends_a_call_that_waits_for_a_server(serve: Serve) -> None:
    """The server is a thread of this process, so it can be asked only if the GIL is free."""
    has_ended = threading.Event()

    def never_answer(request: Any) -> str:
        if request.get("prompt") == "wait":
            os.kill(os.getpid(), signal.SIGINT)
            has_ended.wait(60)
        return "soon"

    served = corvid.Model("m", endpoint=serve(never_answer))
    with pytest.raises(KeyboardInterrupt):
        corvid.generate(served, "wait")
    assert corvid.generate(served, "next")[0].text == "soon"
    has_ended.set()


def test_ctrl_c_in_a_terminal_leaves_no_worker(tiny: str) -> None:
    script = f"""
import corvid
def tell(event):
    if getattr(event, "unit", None) == "episodes":
        print(flush=True)
corvid.compare({tiny!r}, precision="f32,q8_0", limit=5000, on_event=tell)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], process_group=0, **pipes) as python:
        python.stdout.readline()
        os.killpg(python.pid, signal.SIGINT)
        errors = python.communicate()[1].decode()
    assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n"), errors
    with pytest.raises(ProcessLookupError):
        os.killpg(python.pid, 0)


def test_a_models_code_runs_in_the_sandbox(serve: Serve) -> None:
    def coder(request: Any) -> str:
        return "```python\nprint(6 * 7)\n```" if len(request["messages"]) == 1 else "[a]"

    served = corvid.Model("m", endpoint=serve(coder))
    run = corvid.run(served, "counterfactual/code-execution", limit=1)
    assert run.trials()["messages"][0][2] == {"role": "user", "content": "Output:\n42"}


def test_a_runaway_template_is_stopped_in_a_child(tiny: str) -> None:
    doubling = "{% set n = namespace(t='a') %}{% for m in messages %}{% set n.t = n.t ~ n.t %}"
    Path("chat.jinja").write_text(doubling + "{% endfor %}{{ n.t }}")
    model = corvid.Model(tiny, chat_template="chat.jinja")
    with pytest.raises(corvid.BadInput, match="the chat template failed"):
        corvid.generate(model, [[{"role": "user", "content": "Hi"}]])


def test_the_command_has_the_programs_output_and_statuses(
    tiny: str, cargo_build: Callable[..., str]
) -> None:
    for arguments in (["--version"], ["tasks", "export", "letter-strings", "--limit", "2"]):
        assert subprocess.check_output([COMMAND, *arguments], text=True) == cargo_build(*arguments)
    gate = "--precision f32,q4_0 --limit 2 --timing-rounds 0 --fail-on inconclusive"
    for status, words in [(2, "run --colour"), (3, f"compare --model {tiny} {gate}")]:
        assert subprocess.run([COMMAND, *words.split()], check=False).returncode == status


def test_ctrl_c_ends_the_command_at_once(tiny: str) -> None:
    words = [COMMAND, "score", "--model", tiny, "-"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as command:
        command.stderr.readline()
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == -signal.SIGINT


def test_a_sweeps_scripts_call_the_installed_command(tiny: str) -> None:
    words = [COMMAND, "submit", "--model", tiny, "--limit", "1", "--dry-run"]
    assert f"corvid={COMMAND}\n" in subprocess.check_output(words, text=True).replace("'", "")
