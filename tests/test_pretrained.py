"""Pretrained encoders. Most networks here are tiny and random, built from configs."""

import json
import logging
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import nearfit
from nearfit import ImageEncoder, TextEncoder
from nearfit.encoding.checkpoint import RECOMMENDED
from nearfit.encoding.recipes import ImageRecipe, TextRecipe
from nearfit.encoding.text_network import load_text_network

from support import needs_fork, public_data, python, run

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
pytestmark = pytest.mark.usefixtures("empty_feature_cache", "folder")

TEXTS = ["I lost my Card", "parcel", "", "where is the parcel that I sent " * 4, "a b"]
LETTERS = string.ascii_lowercase
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TINY_TEXT = TINY | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 128, "pad_token_id": 0}
TINY_VISION = TINY | {"image_size": 32, "patch_size": 8}
TINY_T5 = {"vocab_size": len(VOCABULARY), "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
TINY_TOWER = TINY_TEXT | {"bos_token_id": 2, "eos_token_id": 3}
TINY_PAIR = {"text_config": TINY_TOWER, "vision_config": TINY_VISION}
TINY_BART = {"vocab_size": len(VOCABULARY), "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "pad_token_id": 0}


def tokenizer(**options):
    vocabulary = {token: number for number, token in enumerate(VOCABULARY)}
    options = {"model_input_names": ["input_ids", "attention_mask"]} | options
    return transformers.BertTokenizer(vocabulary, do_lower_case=False, **options)


def processor():
    return transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})


def saved(class_name, settings, *companions, name="net"):
    """A random network, saved in a folder along with its tokenizer or processor."""
    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**settings)).eval().requires_grad_(False)
    for part in (model, *companions):
        part.save_pretrained(name)
    return model


def unit(rows):
    rows = np.asarray(rows).reshape(len(rows), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def one_at_a_time(embed, **options):
    return unit([embed(**tokenizer()(text, return_tensors="pt", **options))[0].numpy() for text in TEXTS])


def edit(path, **changes):
    settings = json.loads(Path(path).read_text("utf-8")) if Path(path).exists() else {}
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(settings | changes))


def declare(*kinds):
    """List modules in net/modules.json, as sentence-transformers did before version 5.4."""
    modules = [
        {
            "idx": number,
            "name": str(number),
            "path": f"{number}_{kind}" if number else "",
            "type": kind if "." in kind else f"sentence_transformers.models.{kind}",
        }
        for number, kind in enumerate(kinds)
    ]
    Path("net/modules.json").write_text(json.dumps(modules))


def write_dense(folder, width, file="model.safetensors", **settings):
    edit(f"{folder}/config.json", in_features=width, out_features=width, bias=True, **settings)
    weights = {"linear.weight": torch.randn(width, width) / 4, "linear.bias": torch.randn(width)}
    (safetensors.save_file if file.endswith("safetensors") else torch.save)(weights, f"{folder}/{file}")


@pytest.fixture
def sentence_model():
    saved("BertModel", TINY_TEXT, tokenizer())
    declare("Transformer", "Pooling", "Dense", "Normalize")
    edit("net/1_Pooling/config.json", word_embedding_dimension=16, pooling_mode_cls_token=True)
    write_dense("net/2_Dense", 16)


@pytest.fixture
def peer():
    return pytest.importorskip("sentence_transformers")


def assert_matches(peer, name, texts=TEXTS):
    expected = peer.SentenceTransformer(name).encode(texts, normalize_embeddings=True)
    encoder = TextEncoder(name)
    assert_allclose(encoder.fit_transform(texts), expected, atol=1e-5)
    assert len(encoder.get_feature_names_out()) == expected.shape[1]
    nearfit.save(encoder, "m")
    assert nearfit.load("m").recipe_ == encoder.recipe_


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize(
    "pooling", ["cls", "max", "mean", "weightedmean", "lasttoken", ("mean_sqrt_len_tokens", "cls", "mean")]
)
def test_declared_recipes_match_sentence_transformers(pooling, include_prompt, peer):
    parts = peer.sentence_transformer.modules
    saved("BertModel", TINY_TEXT, tokenizer(), name="bare")
    pool = parts.Pooling(16, pooling, include_prompt=include_prompt)
    modules = [
        parts.Transformer("bare", max_seq_length=24),
        pool,
        parts.Dense(pool.get_embedding_dimension(), 12),
        parts.Normalize(),
        parts.Dropout(),
        parts.Dense(12, 9, bias=False, activation_function=torch.nn.GELU()),
    ]
    prompts = {"query": "ask ", "document": "tell "}
    model = peer.SentenceTransformer(modules=modules, prompts=prompts, default_prompt_name="query", truncate_dim=7)
    model.save("net", create_model_card=False)
    assert_matches(peer, "net")


@pytest.mark.parametrize("subfolder", ["", "0_Transformer"])
def test_the_early_layout_matches_sentence_transformers(subfolder, peer):
    saved("BertModel", TINY_TEXT, tokenizer(model_max_length=10), name=f"net/{subfolder}")
    declare("Transformer", "Pooling", "Dense", "Normalize")
    listed = Path("net/modules.json")
    listed.write_text(listed.read_text("utf-8").replace('"path": ""', f'"path": "{subfolder}"'), "utf-8")
    edit(f"net/{subfolder}/sentence_roberta_config.json", max_seq_length=20, do_lower_case=True)
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    edit("net/1_Pooling/config.json", word_embedding_dimension=16, **flags)
    write_dense("net/2_Dense", 32, "pytorch_model.bin", activation_function="torch.nn.modules.linear.Identity")
    assert_matches(peer, "net")


@pytest.mark.parametrize(
    ("class_name", "settings"), [("T5EncoderModel", TINY_T5), ("BartModel", TINY_BART), ("CLIPModel", TINY_PAIR)]
)
def test_other_architectures_match_sentence_transformers(class_name, settings, peer):
    saved(class_name, settings, tokenizer(), name="bare")
    if class_name == "CLIPModel":
        processor().save_pretrained("bare")
    peer.SentenceTransformer("bare").save("net", create_model_card=False)
    assert_matches(peer, "net")


def test_the_recommended_model_matches_sentence_transformers(peer):
    assert_matches(peer, RECOMMENDED["text"], [*TEXTS, "card " * 256 + "parcel " * 200])


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("1_Pooling/config.json", {"pooling_mode_attention": True}, "pooling_mode_attention"),
        ("2_Dense/config.json", {"activation_function": "own.Activation"}, "own.Activation"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("sentence_bert_config.json", {"model_args": {"is_causal": False}}, "model_args"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "chat template"),
        ("sentence_bert_config.json", {"max_seq_length": -1}, "positive"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "query"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(file, changes, message, sentence_model):
    edit(f"net/{file}", **changes)
    with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
        TextEncoder("net").fit(TEXTS)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (["Transformer", "Pooling", "LSTM"], "LSTM"),
        (["Transformer", "Pooling", "own.Dense"], "own.Dense"),
        (["Transformer", "WeightedLayerPooling", "Pooling"], "no pooling"),
        (["Transformer", "Pooling", "Normalize", "Dense"], "3_Dense/config.json"),
    ],
)
def test_a_module_that_cannot_be_followed_is_refused(modules, message, sentence_model):
    declare(*modules)
    with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
        TextEncoder("net").fit(TEXTS)


def test_a_saved_model_keeps_its_recipe_and_the_cache_tells_recipes_apart(sentence_model):
    encoder = TextEncoder("net").fit(TEXTS[:2])
    nearfit.save(encoder, "m")
    shutil.copytree("net", "copy")
    edit("net/1_Pooling/config.json", pooling_mode_cls_token=False, pooling_mode_max_tokens=True)
    changed = TextEncoder("net").fit_transform(TEXTS)
    kept = nearfit.load("m").transform(TEXTS)
    assert_allclose(kept, TextEncoder("copy").fit_transform(TEXTS), atol=1e-6)
    assert np.abs(changed - kept).max(axis=1).min() > 0.01


def test_changed_weights_are_refused(sentence_model):
    encoder = TextEncoder("net").fit(TEXTS)
    write_dense("net/2_Dense", 16)
    load_text_network.cache_clear()
    with pytest.raises(ValueError, match="was fitted with another 2_Dense"):
        encoder.transform(TEXTS)
    saved("BertModel", TINY_TEXT | {"initializer_range": 0.1})
    with pytest.raises(ValueError, match=r"was fitted with .* at revision"):
        encoder.transform(TEXTS)


def test_a_loaded_network_is_not_changed_by_writing_to_its_file(sentence_model):
    shutil.copytree("net", "copy")
    encoder = TextEncoder("net").fit(["a"])
    with Path("net/model.safetensors").open("r+b") as file:
        file.seek(6000)
        file.write(bytes(20_000))
    shutil.rmtree("net")
    shutil.copytree("copy", "net")
    assert_allclose(encoder.transform(TEXTS), TextEncoder("copy").fit_transform(TEXTS), atol=1e-6)


def test_the_plain_recipe_is_the_mean_of_512_tokens():
    model = saved("BertModel", TINY_TEXT | {"max_position_embeddings": 600}, tokenizer())
    text = "a " * 400 + "b " * 400
    states = model(**tokenizer()(text, truncation=True, max_length=512, return_tensors="pt")).last_hidden_state
    encoder = TextEncoder("net").fit(["a"])
    assert encoder.recipe_ == TextRecipe()
    assert_allclose(encoder.transform([text]), unit(states.mean(1)), atol=1e-6)


@pytest.mark.parametrize("class_name", ["BertModel", "RobertaModel"])
def test_a_text_is_cut_to_the_positions_that_the_network_has(class_name):
    saved(class_name, TINY_TEXT, tokenizer())
    assert_allclose(*TextEncoder("net").fit_transform(["a " * 200, "a " * 200 + "b"]), atol=1e-6)


@pytest.mark.parametrize(
    ("class_name", "settings"),
    [("T5ForConditionalGeneration", TINY_T5), ("T5EncoderModel", TINY_T5), ("PegasusModel", TINY_BART)],
)
def test_an_encoder_decoder_gives_the_mean_of_its_encoder(class_name, settings):
    encoder = saved(class_name, settings, tokenizer()).get_encoder()
    expected = one_at_a_time(lambda **inputs: encoder(**inputs).last_hidden_state.mean(1))
    assert_allclose(TextEncoder("net").fit_transform(TEXTS), expected, atol=1e-5)


def test_a_text_tower_gives_its_own_vector():
    clip = saved("CLIPModel", TINY_PAIR, tokenizer(), name="clip")
    expected = one_at_a_time(lambda **inputs: clip.get_text_features(**inputs).pooler_output)
    assert_allclose(TextEncoder("clip").fit_transform(TEXTS), expected, atol=1e-5)

    tower = saved("CLIPTextModelWithProjection", TINY_TOWER, tokenizer(), name="tower")
    expected = one_at_a_time(lambda **inputs: tower(**inputs).text_embeds)
    assert_allclose(TextEncoder("tower").fit_transform(TEXTS), expected, atol=1e-5)

    siglip = saved("SiglipModel", TINY_PAIR, tokenizer(model_input_names=["input_ids"]), name="siglip")
    expected = one_at_a_time(
        lambda input_ids, **_: siglip.get_text_features(input_ids).pooler_output, padding="max_length", max_length=128
    )
    assert_allclose(TextEncoder("siglip").fit_transform(TEXTS), expected, atol=1e-5)


@pytest.fixture
def pictures():
    rng = np.random.default_rng(0)
    for number, shape in enumerate([(40, 40, 3), (40, 80, 3), (50, 50, 3)]):
        Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(f"{number}.png")
    return ["0.png", "1.png", "2.png"]


def pixels_of(paths):
    return processor()(images=[Image.open(path) for path in paths], return_tensors="pt")["pixel_values"]


SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
IMAGE_NETWORKS = [
    ("SwinForImageClassification", SWIN, lambda model, x: model.swin(x).pooler_output),
    ("SiglipVisionModel", TINY_VISION, lambda model, x: model(x).pooler_output),
    ("SiglipModel", TINY_PAIR, lambda model, x: model.get_image_features(x).pooler_output),
    ("CLIPModel", TINY_PAIR, lambda model, x: model.get_image_features(x).pooler_output),
    ("CLIPVisionModel", TINY_VISION, lambda model, x: model(x).pooler_output),
    ("CLIPVisionModelWithProjection", TINY_VISION, lambda model, x: model(x).image_embeds),
    ("BeitForImageClassification", TINY_VISION, lambda model, x: model.beit(x).pooler_output),
    ("ResNetForImageClassification", RESNET, lambda model, x: model.resnet(x).last_hidden_state.mean((2, 3))),
    ("Dinov2Model", TINY_VISION, lambda model, x: model(x).last_hidden_state[:, 0]),
    ("ViTForImageClassification", TINY_VISION, lambda model, x: model.vit(x).last_hidden_state[:, 0]),
    ("ViTModel", TINY_VISION, lambda model, x: model(x).last_hidden_state[:, 0]),
    ("IJepaModel", TINY_VISION, lambda model, x: model(x).last_hidden_state.mean(1)),
]


@pytest.mark.parametrize(("class_name", "settings", "own"), IMAGE_NETWORKS, ids=[case[0] for case in IMAGE_NETWORKS])
def test_an_image_network_gives_its_own_vector(class_name, settings, own, pictures):
    model = saved(class_name, settings, processor())
    expected = unit(own(model, pixels_of(pictures)))
    encoder = ImageEncoder("net")
    assert_allclose(encoder.fit_transform(pictures), expected, atol=1e-5)
    assert len(encoder.get_feature_names_out()) == expected.shape[1]


def test_the_plain_image_recipe_is_the_first_token(pictures):
    model = saved("SwinModel", SWIN, processor())
    encoder = ImageEncoder("net").fit(pictures)
    encoder.recipe_ = ImageRecipe()
    assert_allclose(encoder.transform(pictures), unit(model(pixels_of(pictures)).last_hidden_state[:, 0]), atol=1e-5)


def test_a_masked_autoencoder_sees_the_whole_image(pictures):
    model = saved("ViTMAEModel", TINY_VISION, processor())
    model.config.mask_ratio = 0.0
    expected = unit(model(pixels_of(pictures)).last_hidden_state[:, 0])
    assert_allclose(ImageEncoder("net").fit_transform(pictures), expected, atol=1e-5)


def test_images_that_stay_different_sizes(pictures):
    keeping_proportions = transformers.BitImageProcessorPil(size={"shortest_edge": 32}, do_center_crop=False)
    model = saved("ResNetModel", RESNET, keeping_proportions)
    inputs = [keeping_proportions(images=Image.open(path), return_tensors="pt") for path in pictures]
    expected = unit([model(**own).pooler_output.numpy() for own in inputs])
    assert_allclose(ImageEncoder("net").fit_transform(pictures), expected, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [{"num_hidden_layers": 3}, {"num_hidden_layers": 1}, {"intermediate_size": 8}, {"model_type": "mpnet"}],
    ids=str,
)
def test_weights_that_do_not_fit_the_class_are_refused(changes):
    saved("BertForMaskedLM", TINY_TEXT, tokenizer())
    TextEncoder("net").fit(TEXTS)  # A head too many, and no pooler, do no harm.
    edit("net/config.json", **changes)
    with pytest.raises(ValueError, match=r"weights do not fit .* such as"):
        TextEncoder("net").fit(TEXTS)


def test_an_image_network_with_a_weight_missing_is_refused(pictures):
    saved("SiglipVisionModel", TINY_VISION, processor())
    weights = safetensors.load_file("net/model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if "head.probe" not in name}
    safetensors.save_file(kept, "net/model.safetensors")
    with pytest.raises(ValueError, match=r"weights do not fit .*head.probe"):
        ImageEncoder("net").fit(pictures)


def test_a_network_of_the_wrong_kind_or_with_no_tokenizer_is_refused(pictures):
    saved("BertModel", TINY_TEXT, processor(), name="text")
    saved("ViTModel", TINY_VISION, tokenizer(), name="image")
    with pytest.raises(ValueError, match=r"Cannot load .* of images"):
        ImageEncoder("text").fit(pictures)
    with pytest.raises(ValueError, match=r"Cannot load .* of texts"):
        TextEncoder("image").fit(TEXTS)
    with pytest.raises(ValueError, match="vocabulary was not found"):
        TextEncoder("text").fit(TEXTS)


def test_the_logging_of_transformers_is_left_alone(monkeypatch):
    saved("BertModel", TINY_TEXT, tokenizer())
    library = logging.getLogger("transformers")
    monkeypatch.setattr(library, "level", logging.WARNING + 1)
    transformers.logging.enable_progress_bar()
    TextEncoder("net").fit(TEXTS)
    assert (library.level, transformers.logging.is_progress_bar_enabled()) == (logging.WARNING + 1, True)


def test_a_model_is_never_allowed_to_run_its_own_code(folder):
    edit("own/config.json", model_type="own", auto_map={"AutoConfig": "code.A", "AutoModel": "code.B"})
    Path("own/code.py").write_text("open('ran', 'w')")
    with pytest.raises(ValueError, match=r"Cannot load .* local folder"):
        TextEncoder("own").fit(TEXTS)
    assert not (folder / "ran").exists()


@needs_fork
def test_a_forked_child_can_run_the_network(folder):
    saved("BertModel", TINY_TEXT | {"hidden_size": 256}, tokenizer())
    code = """
        import multiprocessing, nearfit, torch
        torch.set_num_threads(2)
        encoder = nearfit.TextEncoder("net").fit([f"{n} " + "a " * 99 for n in range(9)])
        def encode():
            return encoder.transform([f"{n} " + "b " * 99 for n in range(9)]).shape
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.apply_async(encode).get(30), torch.get_num_threads())
    """
    assert python(code, NEARFIT_CACHE=str(folder / "cache")).split() == ["9", "256", "2"]


@pytest.mark.thorough
def test_scenes():
    found = json.loads(run("fit", public_data("scenes"), "--encoder", "pretrained", "--out", "m", "--json").stdout)
    assert found["estimate"] <= 0.01
    assert "facebook/dinov2-small at revision" in found["columns"]["image"]
    assert ",indoor," in run("predict", "m", next(public_data("scenes/indoor").iterdir())).stdout
