"""The recipe that a text model declares, in the files that sentence-transformers writes.

Whatever would change the vectors and cannot be followed is refused, so that they are never silently different.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from nearfit.encoding.checkpoint import Checkpoint, file_digest
from nearfit.encoding.pretrained import Network
from nearfit.encoding.recipes import POOLED_OUTPUT, Layer, TextRecipe

# The content of a JSON file of settings.
Settings: TypeAlias = Mapping[str, Any]

_NETWORK_MODULES = ("Transformer", "CLIPModel")
# Early versions named the network's settings after its architecture.
_ARCHITECTURES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# Early versions gave a flag for each pooling. The vectors are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_FOLLOWED_NETWORK_SETTINGS = ("max_seq_length", "do_lower_case", "modality_config", "module_output_name")
# These change only the speed, or apply only when texts are marked as queries or documents.
_IRRELEVANT_NETWORK_SETTINGS = ("unpad_inputs", "query_length", "document_length", "query_expansion")
_FOLLOWED_DENSE_SETTINGS = ("in_features", "out_features", "bias", "activation_function")
_LAYER_DEFAULTS = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_LONE_TOWERS = ("clip_text_model", "siglip_text_model", "siglip2_text_model")
# Tokenizers with no limit give a number far above this.
_LONGEST_REAL_LIMIT = 10**9


def declared_recipe(checkpoint: Checkpoint, network: Network, tokenizer_limit: int) -> TextRecipe:
    """The recipe that `SentenceTransformer.encode` would follow, or the plain one if the model declares none."""
    modules = checkpoint.read_json("modules.json")
    if modules is None:
        pools_itself = network.has_two_towers or network.has_projection or network.config.model_type in _LONE_TOWERS
        return TextRecipe(pooling=(POOLED_OUTPUT,)) if pools_itself else TextRecipe()

    network_module, *later_modules = modules
    if _module_kind(network_module) not in _NETWORK_MODULES or network_module["path"] != checkpoint.subfolder:
        raise _unfollowable(f"the module {network_module['type']}")
    network_settings = _network_settings(checkpoint)
    model_settings = checkpoint.read_json("config_sentence_transformers.json") or {}
    if model_settings.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise _unfollowable(f"the model type {model_settings['model_type']}")

    if network.has_two_towers or _takes_pooled_output(network_settings):
        pooling_settings: Settings = {"pooling_mode": POOLED_OUTPUT}
    elif later_modules and _module_kind(later_modules[0]) == "Pooling":
        pooling_settings = _module_settings(checkpoint, later_modules.pop(0))
    else:
        raise _unfollowable("no pooling straight after the network")

    return TextRecipe(
        pooling=_pooling(pooling_settings),
        max_tokens=network_settings.get("max_seq_length") or _longest_input(network, tokenizer_limit),
        prefix=_default_prompt(model_settings),
        pools_prefix=bool(pooling_settings.get("include_prompt", True)),
        lowercase=bool(network_settings.get("do_lower_case")),
        layers=tuple(_layer(checkpoint, module) for module in later_modules if _module_kind(module) != "Dropout"),
        max_features=model_settings.get("truncate_dim"),
    )


def _unfollowable(what: str) -> ValueError:
    return ValueError(f"It declares {what}, which nearfit cannot follow.")


def _module_kind(module: Settings) -> str:
    """The name of a module's class. A class from any other package is the model's own code."""
    path: str = module["type"]
    if not path.startswith("sentence_transformers."):
        raise _unfollowable(f"the module {path}")
    return path.rpartition(".")[2]


def _module_settings(checkpoint: Checkpoint, module: Settings) -> Settings:
    file = _within(module["path"], "config.json")
    settings: Settings | None = checkpoint.read_json(file)
    if settings is None:
        raise ValueError(f"Its {file} was not found.")
    return settings


def _within(folder: str, file: str) -> str:
    return f"{folder}/{file}" if folder else file


def _refuse_other_settings(settings: Settings, known: tuple[str, ...], defaults: Settings) -> None:
    for name, value in settings.items():
        if value and name not in known and value != defaults.get(name):
            raise _unfollowable(f"{name}={value!r}")


def _network_settings(checkpoint: Checkpoint) -> Settings:
    for architecture in _ARCHITECTURES:
        file = _within(checkpoint.subfolder, f"sentence_{architecture}_config.json")
        settings: Settings | None = checkpoint.read_json(file)
        if settings:
            known = (*_FOLLOWED_NETWORK_SETTINGS, *_IRRELEVANT_NETWORK_SETTINGS)
            _refuse_other_settings(settings, known, {"transformer_task": "feature-extraction"})
            if "message" in settings.get("modality_config", {}):
                raise _unfollowable("a chat template")
            return settings
    return {}


def _takes_pooled_output(network_settings: Settings) -> bool:
    """Whether the vector comes from the network's own pooling, and not from its tokens."""
    call = network_settings.get("modality_config", {}).get("text")
    if call is None or call == {"method": "forward", "method_output_name": "last_hidden_state"}:
        return False
    if call["method"] == "forward" and call["method_output_name"] in ("pooler_output", "text_embeds"):
        return True
    raise _unfollowable(f"the output {call['method_output_name']!r} of {call['method']}")


def _pooling(settings: Settings) -> tuple[str, ...]:
    if "pooling_mode" in settings:
        named = settings["pooling_mode"]
        return (named,) if isinstance(named, str) else tuple(named)
    _refuse_other_settings(
        {flag: value for flag, value in settings.items() if flag.startswith("pooling_mode")}, tuple(_POOLING_FLAGS), {}
    )
    flagged = tuple(name for flag, name in _POOLING_FLAGS.items() if settings.get(flag))
    return flagged or ("mean",)


def _longest_input(network: Network, tokenizer_limit: int) -> int | None:
    """The lower of the tokenizer's limit and the network's, or None if neither has one."""
    limits = (tokenizer_limit, getattr(network.config, "max_position_embeddings", 0))
    return min((limit for limit in limits if 0 < limit < _LONGEST_REAL_LIMIT), default=None)


def _default_prompt(model_settings: Settings) -> str:
    name = model_settings.get("default_prompt_name")
    if name is None:
        return ""
    prompts = model_settings.get("prompts", {})
    if name not in prompts:
        raise ValueError(f"Its default prompt, {name!r}, is not among its prompts.")
    return prompts[name] or ""


def _layer(checkpoint: Checkpoint, module: Settings) -> Layer:
    kind = _module_kind(module)
    if kind == "Dense":
        return _dense_layer(checkpoint, module)
    if kind != "Normalize":
        raise _unfollowable(f"the module {module['type']}")
    # Early versions wrote no settings for this module.
    if module["type"] != "sentence_transformers.models.Normalize":
        settings = checkpoint.read_json(_within(module["path"], "config.json")) or {}
        _refuse_other_settings(settings, (), _LAYER_DEFAULTS)
    return Layer("normalize")


def _dense_layer(checkpoint: Checkpoint, module: Settings) -> Layer:
    settings = _module_settings(checkpoint, module)
    _refuse_other_settings(settings, _FOLLOWED_DENSE_SETTINGS, _LAYER_DEFAULTS)
    activation = settings.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.nn."):
        raise _unfollowable(f"the activation {activation}")
    for name in ("model.safetensors", "pytorch_model.bin"):
        file = _within(module["path"], name)
        path = checkpoint.find(file)
        if path is not None:
            return Layer("dense", file, file_digest(path).hex(), activation.rpartition(".")[2])
    raise ValueError(f"The weights of its layer {module['path']} were not found.")
