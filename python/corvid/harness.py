"""A backend for lm-evaluation-harness, which it knows as `corvid` once this module is imported.

`python -m corvid.harness` is the harness's own command line, with that backend.
"""

import hashlib
import random
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Self, Unpack

# The harness lists its own backends only if none is registered yet.
import lm_eval.models  # noqa: F401
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import simple_parse_args_string

from corvid._events import OnEvent
from corvid._model import Model
from corvid._native import VERSION, BadInput, Request
from corvid._settings import ModelSettings, PathName

__all__ = ["CorvidLM"]

# These values change nothing, so a task may name them.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "repetition_penalty": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
}

# These narrow a draw, and so change no greedy text.
_NEUTRAL_IN_A_DRAW: dict[str, tuple[object, ...]] = {"top_k": (0, -1), "top_p": (1,), "min_p": (0,)}

# The harness passes its default, cuda:0, even where there is no GPU.
_DEVICES = {"cuda:0": "auto", "mps": "metal"}

# Corvid sizes its own batches, and runs no code from a model's repository.
_WITHOUT_EFFECT = ("batch_size", "max_batch_size", "trust_remote_code")


class CorvidLM(LM):  # type: ignore[misc]
    """A local model for the harness. It takes a `Model`, or a name and what `Model` does.

    `seed` decides what a task that samples draws.
    """

    def __init__(
        self,
        model: Model | PathName,
        *,
        max_gen_toks: int = 256,
        seed: int = 1234,
        on_event: OnEvent | None = None,
        **settings: Unpack[ModelSettings],
    ) -> None:
        super().__init__()
        for name in _WITHOUT_EFFECT:
            settings.pop(name, None)  # type: ignore[misc]
        if settings.get("endpoint"):
            raise BadInput("'endpoint' is not supported; use the harness's local-completions")
        if settings.get("reasoning_tokens"):
            raise BadInput("'reasoning_tokens' is not supported; use `corvid run --thinking on`")
        if isinstance(model, Model) and settings:
            raise BadInput(f"the model is loaded already; leave out {sorted(settings)}")
        self.model = (
            model if isinstance(model, Model) else Model(model, on_event=on_event, **settings)
        )
        self.max_gen_toks, self._on_event, self._seeds = max_gen_toks, on_event, random.Random(seed)

    @classmethod
    def create_from_arg_string(
        cls, arg_string: str, additional_config: Mapping[str, Any] | None = None
    ) -> Self:
        return cls.create_from_arg_obj(simple_parse_args_string(arg_string), additional_config)

    @classmethod
    def create_from_arg_obj(
        cls, arg_dict: Mapping[str, Any], additional_config: Mapping[str, Any] | None = None
    ) -> Self:
        """Take `--model_args`, in which the model is `pretrained` or `model`."""
        settings = dict(additional_config or {})
        if device := settings.get("device"):
            settings["device"] = _DEVICES.get(device, device)
        settings |= arg_dict
        name = settings.pop("pretrained", None) or settings.pop("model", None)
        if name is None or "model" in settings:
            raise BadInput("name one model, as in --model_args pretrained=org/name")
        return cls(name, **settings)

    def loglikelihood(self, requests: Sequence[Instance]) -> list[tuple[float, bool]]:
        # An item's continuations go together, so that their context is tokenized once.
        items = groupby((request.args for request in requests), key=lambda pair: pair[0])
        asked = [
            Request.loglikelihood(context, [pair[1] for pair in pairs]).truncated_to_fit()
            for context, pairs in items
        ]
        return [
            score
            for reply in self.model._answer(asked, self._on_event)
            for score in zip(reply["logprobs"], reply["is_greedy"], strict=True)
        ]

    def loglikelihood_rolling(self, requests: Sequence[Instance]) -> list[float]:
        asked = [Request.rolling(request.args[0]) for request in requests]
        return [sum(reply["logprobs"], 0.0) for reply in self.model._answer(asked, self._on_event)]

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        asked = [self._generation(*request.args).truncated_to_fit() for request in requests]
        return [reply["text"] or "" for reply in self.model._answer(asked, self._on_event)]

    def _generation(self, context: str, arguments: Mapping[str, Any], *media: object) -> Request:
        if media:
            raise BadInput("the task has images or sound; choose one that has only text")
        rest = dict(normalize_gen_kwargs(arguments, self.max_gen_toks))
        stop, max_tokens = [own for own in rest.pop("until") if own], rest.pop("max_gen_toks")
        temperature, samples = float(rest.pop("temperature", 0)), rest.pop("do_sample")
        if samples and "temperature" not in arguments:
            raise BadInput("'do_sample' is on without a 'temperature'; set one in --gen_kwargs")
        for name, value in rest.items():
            neutral = (_NEUTRAL | _NEUTRAL_IN_A_DRAW).get(name, ())
            is_idle = name in _NEUTRAL_IN_A_DRAW and temperature == 0
            if value is not None and value not in neutral and not is_idle:
                raise BadInput(
                    f"the generation argument {name}={value!r} is not supported; leave it out, or "
                    f"pass --gen_kwargs {name}=None"
                )
        return Request.generate(context, stop, max_tokens, temperature, self._seeds.getrandbits(64))

    def apply_chat_template(
        self, chat_history: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
    ) -> str:
        if chat_history and add_generation_prompt == (chat_history[-1]["role"] == "assistant"):
            raise BadInput(
                "a chat must end with the assistant's message just when add_generation_prompt is "
                "off; check the task's gen_prefix"
            )
        with self.model._call(self._on_event) as (model, listener):
            return model.render(chat_history, listener)

    def chat_template(self, chat_template: bool | str | None = False) -> str | None:
        if isinstance(chat_template, str):
            raise BadInput(f"choose a template with --model_args chat_template={chat_template}")
        with self.model._call(self._on_event) as (model, _):
            return model.chat_template() if chat_template else None

    @property
    def tokenizer_name(self) -> str:
        """The harness keys its cache of rendered chats by this."""
        identity = f"{self.model.label}\n{self.chat_template(True)}"
        return f"corvid-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def get_model_info(self) -> dict[str, str]:
        return {"corvid_model": self.model.label, "corvid_version": VERSION}


register_model("corvid")(CorvidLM)

if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
