"""A checkpoint's own quantization, cache type and expert fields, on synthetic configs."""

import json

import pytest
from helpers import assumed, refusal

import gpuplan
from gpuplan.hardware import patterns

GIB = 2**30
DENSE = {"model_type": "llama", "hidden_size": 512, "num_hidden_layers": 12, "vocab_size": 1000}
DENSE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 2048}
DENSE |= {"max_position_embeddings": 32768}
SPARSE = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
# One layer's parameters, and the rows that they stand in.
OUT, ATTENTION, ONE_OF_MLP = 512 * 512, 2 * 512 * 512 + 2 * 512 * 256, 512 * 2048
MLP, LAYER, ROWS = 3 * ONE_OF_MLP, ATTENTION + 3 * ONE_OF_MLP, 1536 + 2 * 2048 + 512
INT4, NVFP4 = 4 + 20 / 128, 4.5
FOUR = {"weights": {"num_bits": 4, "type": "int", "group_size": 128}}
EIGHT = {"weights": {"num_bits": 8, "type": "int", "group_size": 32}}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": {"a": FOUR}}
MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ = AWQ | {"quant_method": "gptq"}
FP8 = {"quant_method": "fp8"}
QUARK = {"quant_method": "quark"}
QUARK |= {"global_quant_config": {"weight": {"dtype": "fp4", "group_size": 32}}}
CACHE = {"num_bits": 8, "type": "float", "dynamic": False}


@pytest.fixture
def fit(write):
    def fit(settings=None, changes=(), **options):
        config = DENSE | {"quantization_config": settings} | dict(changes)
        return gpuplan.fit(write("m/config.json", json.dumps(config)), gpu="H100-SXM", **options)

    return fit


def saved_bits(fit, settings, changes=()):
    return (fit(None, changes).weights_gib - fit(settings, changes).weights_gib) * GIB * 8


@pytest.mark.parametrize(
    ("settings", "bits", "plain"),
    [
        (COMPRESSED | {"ignore": ["lm_head", "re:multi_modal_projector.*"]}, INT4, 0),
        (COMPRESSED | {"ignore": ["re:self_attn", "self_attn", "model.layers.1"]}, INT4, 0),
        (COMPRESSED | {"ignore": ["re:.*self_attn"]}, INT4, 12 * ATTENTION),
        (COMPRESSED | {"ignore": [r"re:model\.layers\.(0|1[01])\."]}, INT4, 3 * LAYER),
        (COMPRESSED | {"ignore": ["re:(?!.*mlp)"]}, INT4, 12 * ATTENTION),
        (COMPRESSED | {"ignore": ["model.layers.1.self_attn.o_proj"]}, INT4, OUT),
        (COMPRESSED | {"config_groups": {"a": FOUR | {"targets": ["re:.*attn"]}}}, INT4, 12 * MLP),
        (COMPRESSED | {"config_groups": {}}, INT4, 12 * LAYER),
        (MODELOPT | {"ignore": ["model.layers.1.self_attn*"]}, NVFP4, ATTENTION),
        (MODELOPT | {"exclude_modules": ["*.down_proj", "*mlp.gate"]}, NVFP4, 12 * ONE_OF_MLP),
        (FP8, 8, 0),
        (FP8 | {"weight_block_size": [128, 128]}, 8 + 32 / 128**2, 0),
        (FP8 | {"modules_to_not_convert": ["model.layers.1", "mlp.gate"]}, 8, LAYER),
        (FP8 | {"ignored_layers": ["model.layers.0.mlp.gate_up_proj"]}, 8, 2 * ONE_OF_MLP),
        ({"quant_method": "fbgemm_fp8"}, 8 + 32 * ROWS / LAYER, 0),
        (AWQ | {"modules_to_not_convert": ["layers.1"]}, INT4, 3 * LAYER),  # and 10, and 11
        (GPTQ | {"dynamic": {r"-:model\.layers\.[0-3]\.mlp": {}}}, INT4, 4 * MLP),
        (GPTQ | {"modules_in_block_to_quantize": [["mlp.up_proj"], ["self_attn"]]}, INT4, 8 * MLP),
        (
            {"quant_method": "bitsandbytes", "load_in_4bit": True}
            | {"llm_int8_skip_modules": ["o_proj", "model.layers.1.mlp", "proj"]},
            4.5,
            12 * OUT + MLP,
        ),
        (QUARK | {"exclude": ["model.layers.3.mlp.down_proj"]}, 4.25, ONE_OF_MLP),
        ({"quant_method": "mxfp4"}, 4.25, 12 * LAYER),
        ({"quant_method": "mxfp4", "modules_in_block_to_quantize": [["mlp"]]}, 4.25, 12 * LAYER),
    ],
)
def test_each_method_spares_the_modules_that_its_own_rule_names(fit, settings, bits, plain):
    assert saved_bits(fit, settings) == pytest.approx((12 * LAYER - plain) * (16 - bits))


@pytest.mark.parametrize(
    ("settings", "attention_bits", "mlp_bits"),
    [
        (
            COMPRESSED | {"config_groups": {"a": FOUR, "b": EIGHT | {"targets": ["re:.*attn"]}}},
            8.75,
            INT4,
        ),
        (GPTQ | {"dynamic": {"+:.*attn": {"bits": 8, "group_size": 32}, "-:.*": {}}}, 8.75, 16),
        (QUARK | {"layer_quant_config": {"*attn*": {"weight": {"dtype": "bfloat16"}}}}, 16, 4.25),
        (
            MODELOPT
            | {"quant_algo": "MIXED_PRECISION"}
            | {"quantized_layers": {"attn": {"quant_algo": "FP8"}, "mlp": {"quant_algo": "NVFP4"}}},
            8,
            NVFP4,
        ),
    ],
)
def test_modules_may_differ_in_format(fit, settings, attention_bits, mlp_bits):
    expected = 12 * (ATTENTION * (16 - attention_bits) + MLP * (16 - mlp_bits))
    assert saved_bits(fit, settings) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "bits", "plain"),
    [
        (AWQ | {"modules_to_not_convert": ["gate"]}, INT4, 0),
        (COMPRESSED | {"ignore": [r"re:(?!.*experts\.)"]}, INT4, 12 * ATTENTION),
        (
            FP8 | {"ignored_layers": ["model.layers.2.block_sparse_moe.experts.3.w2"]},
            8,
            MLP * 4 / 3,
        ),
        (MODELOPT | {"ignore": ["*.layers.5.mlp.experts"]}, NVFP4, 4 * MLP),
        ({"quant_method": "mxfp4"}, 4.25, 12 * ATTENTION),
    ],
)
def test_experts_are_matched_by_their_own_names(fit, settings, bits, plain):
    expected = (12 * (ATTENTION + 4 * MLP) - plain) * (16 - bits)
    assert saved_bits(fit, settings, SPARSE) == pytest.approx(expected)


@pytest.mark.parametrize("root", ["language_model.model", "model.language_model"])
def test_ignoring_a_projector_leaves_the_language_model_quantized(fit, root):
    tower = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    changes = {"model_type": "mistral3", "vision_config": tower}
    ignore = ["re:vision_tower.*", "re:multi_modal_projector.*", f"{root}.layers.0.mlp.up_proj"]
    expected = (12 * LAYER - ONE_OF_MLP) * (16 - INT4)
    assert saved_bits(fit, COMPRESSED | {"ignore": ignore}, changes) == pytest.approx(expected)


def test_a_pattern_can_neither_crash_nor_hang(fit, monkeypatch):
    for pattern in ("re:(", "re:" + "(" * 5000 + ")" * 5000, "re:a{99999999999999999999}"):
        assert "not a valid regular" in refusal(fit, COMPRESSED | {"ignore": ["re:a", pattern]})
    assert "too many" in refusal(fit, FP8 | {"ignore": list(range(100_000))})
    monkeypatch.setattr(patterns, "LIMIT_S", 0.3)
    message = refusal(fit, GPTQ | {"dynamic": {"-:(.|..|.)*(?<=!)": {}}})
    assert "config.json: the pattern 're:(.|..|.)*(?<=!)' takes too long" in message


@pytest.mark.parametrize(
    ("settings", "cache"),
    [
        (MODELOPT | {"kv_cache_quant_algo": "FP8"}, "fp8"),
        (MODELOPT | {"kv_cache_scheme": CACHE}, "fp8"),
        (COMPRESSED | {"kv_cache_scheme": CACHE}, "fp8"),
        (MODELOPT | {"kv_cache_quant_algo": "INT8"}, "bf16"),
        (COMPRESSED | {"kv_cache_scheme": None}, "bf16"),
    ],
)
def test_the_declared_cache_is_the_default_and_an_option_wins(fit, settings, cache):
    found, plain = fit(settings), fit(settings, kv_cache="bf16")
    assert (found.kv_cache, plain.kv_cache) == (cache, "bf16")
    assert found.kv_tokens == pytest.approx(plain.kv_tokens * (2 if cache == "fp8" else 1), abs=1)


def test_a_cache_that_vllm_must_be_asked_for_is_only_mentioned(fit):
    found = fit(QUARK | {"export": {"kv_cache_group": ["*k_proj", "*v_proj"]}})
    assert found.kv_cache == "bf16" and "cache_could_be_smaller" in assumed(found)


def test_modelopts_own_file_is_read_and_other_weights_leave_it_behind(fit, write):
    own = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8", "exclude_modules": ["*mlp*"]}
    plain_gib = fit().weights_gib
    write("m/hf_quant_config.json", json.dumps({"quantization": own}))
    assert (fit().weights, fit().kv_cache) == ("fp8", "fp8")
    assert (plain_gib - fit().weights_gib) * GIB == pytest.approx(12 * ATTENTION)
    assert (fit(weights="int4").weights, fit(weights="int4").kv_cache) == ("int4", "bf16")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "deepseek_v3", "routed_experts": 32}, "'routed_experts'"),
        ({"ffn_config": {"blocks": [{"moe_num_experts": 8}]}}, "'moe_num_experts'"),
        ({"text_config": {"num_local_experts": 8}}, "num_experts_per_tok is missing"),
        ({"numExperts": 8}, "'numExperts'"),
        ({"num_experts_per_group": 8}, "'num_experts_per_group'"),
        ({"num_experts_per_tok": 2}, "num_experts_per_tok means experts"),
        ({"model_type": "mixtral"}, "'mixtral' means experts"),
        (SPARSE | {"second_expert_hidden_size": 64}, "'second_expert_hidden_size'"),
        (SPARSE | {"num_experts": 16}, "num_experts and num_local_experts differ"),
        (SPARSE | {"quantization_config": FP8 | {"expert_dtype": "fp4"}}, "'expert_dtype'"),
    ],
)
def test_expert_fields_that_are_not_understood_are_refused(fit, changes, named):
    assert named in refusal(fit, None, changes)


def test_harmless_expert_fields_change_nothing(fit):
    harmless = {"router_aux_loss_coef": 0.02, "moe_aux_loss_coeff": 0.01, "topk_method": "greedy"}
    harmless |= {"moe_router_dtype": "float32", "num_expert_group": 2, "moe_renormalize": True}
    harmless |= {"shared_expert_intermediate_size": 0, "_experts_implementation": "eager"}
    assert fit(None, SPARSE | harmless).parameters == fit(None, SPARSE).parameters


def test_what_cannot_be_split_is_held_by_every_device(fit):
    norms, keys_and_values = 25 * 512, 12 * 2 * 512 * 256  # two KV heads, on four devices
    added_bytes = (fit(gpus=4).weights_gib - fit().weights_gib) * GIB
    assert added_bytes == pytest.approx(2 * (3 * norms + keys_and_values))


def test_mxfp4_experts_are_padded_to_the_kernels_tiles(fit):
    def weights_bytes(width):
        return (
            fit({"quant_method": "mxfp4"}, SPARSE | {"intermediate_size": width}).weights_gib * GIB
        )

    assert weights_bytes(1056) == pytest.approx(weights_bytes(1152))
    assert weights_bytes(1056) - weights_bytes(1024) == pytest.approx(144 * 512 * 128 * 4.25 / 8)
