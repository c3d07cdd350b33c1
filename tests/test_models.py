"""Reading a config from its fields, and a replica's memory under each kind of parallelism."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import refusal, warned
from model_samples import SAMPLES, config, delta, experts, latent

import gpuplan
from gpuplan.hardware.architectures import model_from
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.names import find_model
from gpuplan.hardware.replica import GIB, Replica

SMALL = config("llama", 1024, 4, 8, 2, 2048, 1000)
LAYER, TABLE = 2 * 1024**2 + 2 * 1024 * 256 + 3 * 1024 * 2048, 1000 * 1024
SPARSE = SMALL | experts(8, 2, 384)
INDEXED = SMALL | latent(256) | {"index_head_dim": 128, "index_n_heads": 4, "index_topk": 2048}


def replica(fields, gpus=1, **options):
    model = fields if isinstance(fields, str) else model_from("m", fields)
    model = load_catalog().models[model] if isinstance(model, str) else model
    return Replica(model, load_catalog().gpus["H100-SXM"], gpus, **options)


@pytest.mark.parametrize("name", SAMPLES)
def test_sizes_agree_with_published_ones(name):
    sample = SAMPLES[name]
    model = model_from(name, sample.config)
    within = 0.01 if model.vision_parameters else 0.002  # a tower is only estimated
    total = model.parameters + model.vision_parameters
    assert total == pytest.approx(sample.parameters, rel=within)
    assert (model.token_bytes, model.state_bytes) == (sample.token_bytes, sample.state_bytes)
    assert not model.doubts


def test_every_catalog_model_is_found_by_its_hub_id():
    catalog = load_catalog()
    for name, model in catalog.models.items():
        assert find_model(catalog, model.hub_id).name == name
    assert find_model(catalog, "qwen3 8b").hub_id == "Qwen/Qwen3-8B"
    assert find_model(catalog, "nvidia/Qwen3-8B-FP8").hub_id == "nvidia/Qwen3-8B-FP8"


@pytest.mark.parametrize(
    ("name", "total_b", "active_b"),
    [
        ("Qwen3.5-397B-A17B", 397, 17),
        ("Qwen3-Next-80B-A3B", 80, 4),  # its name leaves the tables out of the 3
        ("Nemotron-3-Ultra-550B-A55B", 550, 55),
        ("Mistral-Small-4-119B-2603", 119, 6.5),
        ("DeepSeek-V4-Flash", 284, 13),
    ],
)
def test_catalog_models_have_the_sizes_that_their_makers_give(name, total_b, active_b):
    model = load_catalog().models[name]
    assert model.parameters / 1e9 == pytest.approx(total_b, rel=0.01)
    assert model.active_parameters / 1e9 == pytest.approx(active_b, rel=0.07)


def test_an_entry_may_be_like_an_earlier_one(write):
    base = "[models.A]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in SMALL.items())
    own = write("own.toml", base + '[models.B]\nlike = "A"\nnum_hidden_layers = 8\nhub_id = "a/B"')
    a, b = map(load_catalog(own).models.get, "AB")
    assert (b.parameters - a.parameters, a.hub_id, b.hub_id) == (4 * (LAYER + 2048), None, "a/B")
    assert "not a model above" in refusal(load_catalog, write("own.toml", base + 'like = "A"'))


def test_an_unknown_family_is_read_with_a_warning_and_no_credit_for_its_window(write):
    fields = SMALL | {"model_type": "new", "hidden_act": "silu", "sliding_window": 128}
    found = gpuplan.fit(write("c.json", json.dumps(fields)), gpu="L40S")
    assert found.parameters == 4 * LAYER + 2 * TABLE + 9 * 1024
    assert found.concurrent_requests == found.kv_tokens // 8192
    assert "'new' is new to gpuplan" in warned(found, "check_hardware")
    ungated = model_from("m", fields | {"hidden_act": "gelu", "gated_mlp": False})
    assert found.parameters - ungated.parameters == 4 * 1024 * 2048


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"num_loops": 2}, "'num_loops'"),
        ({"kv_source_layer_ids": [1]}, "'kv_source_layer_ids'"),
        ({"use_cla": True}, "'use_cla'"),
        ({"attention_chunk_size": 128, "q_lora_rank": 64}, "'q_lora_rank'"),
        ({"mamba_d_state": 16}, "'mamba_d_state'"),
        ({"talker_config": {"num_layers": 4}}, "'talker_config'"),
        ({"vision_config": {"name": "secret"}}, "'vision_config'"),
        ({"per_layer_config": {"1": {"window": 5}}}, "'per_layer_config'"),
        ({"model_type": "new", "extra_head_width": 64}, "'extra_head_width'"),
        ({"model_type": "new", "hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"layer_types": ["full_attention"] * 3}, "3 items for 4 layers"),
        ({"model_type": None}, "model_type is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a causal language model"),
        ({"architectures": ["MistralModel"]}, "not a causal language model"),
        ({"architectures": ["BertForMaskedLM"]}, "not a causal language model"),
        ({"is_encoder_decoder": True}, "not a causal language model"),
    ],
)
def test_a_refusal_names_its_cause(changes, named):
    assert named in refusal(model_from, "m", SMALL | changes)


@pytest.mark.parametrize(("kind", "limit"), [("llama3", 131_072), ("yarn", 32 * 8192)])
def test_only_some_rotary_scalings_lengthen_the_context(kind, limit):
    scaling = {"rope_type": kind, "factor": 32.0, "original_max_position_embeddings": 8192}
    fields = SMALL | {"max_position_embeddings": 131_072, "rope_scaling": scaling}  # Llama 3.2's
    assert model_from("m", fields).max_context == limit


def test_a_state_is_held_whatever_the_length():
    hybrid = replica(SMALL | delta(16) | {"full_attention_interval": 4})
    state, token = 16 * 128 * 128 * 2 + 6144 * 3 * 2, 2 * 2 * 256 * 2
    fixed = 3.5 * state  # three layers, and half of the attention layer's last block
    assert list(hybrid.request_bytes(np.array([1.0, 1000.0]))) == [
        fixed + token,
        fixed + 1000 * token,
    ]
    assert hybrid.concurrent_requests(100) == int(hybrid.kv_gib * GIB / (fixed + 100 * token))
    assert hybrid.kv_tokens == int(hybrid.kv_gib * GIB / token)
    assert hybrid.read_bytes(1000.0) == 2 * 3 * state + 1000 * token
    pure = replica(SAMPLES["Mamba-2.8B"].config)
    assert pure.concurrent_requests(1) == pure.concurrent_requests(2000) > 0
    assert "its 24 Mamba heads" in replica(
        SAMPLES["Falcon-H1-7B"].config | {"num_attention_heads": 16}, 16
    ).why_not(100)


def test_fit_describes_a_model_that_has_only_states(run, write):
    shown = run("fit", write("c.json", json.dumps(SAMPLES["Mamba-2.8B"].config)), "--gpu", "L40S")
    assert shown.status == 0
    assert "a state of fixed size" in " ".join(shown.out.split())


def test_sparse_attention_holds_every_token_but_reads_the_best():
    sparse = replica(INDEXED)
    assert sparse.request_bytes(10_000.0) == 4 * 10_000 * (576 * 2 + 132)
    assert sparse.read_bytes(10_000.0) == 4 * (2048 * 576 * 2 + 10_000 * 132)
    assert sparse.read_bytes(100.0) == sparse.request_bytes(100.0)
    pairs = 2048 * 2 * 8 * (576 + 512) + 10_000 * 2 * 4 * 128
    assert sparse.model.attention_flops(10_000.0) == 4 * pairs
    assert replace(sparse.model, kv_cache="fp8").token_bytes == 4 * (656 + 132)  # as vLLM stores it


def test_a_compressed_cache_grows_slowly():
    flash = replica("DeepSeek-V4-Flash")
    growth = flash.request_bytes(2000.0) - flash.request_bytes(1000.0)
    assert growth == 1000 * (21 * (1024 + 132) / 4 + 20 * 1024 / 128)


def test_spare_layers_go_to_the_stages_before_the_last():
    stages = model_from("m", SMALL | {"num_hidden_layers": 10}).stages(4)
    assert [each.depth for each in stages] == [2, 3, 3, 2]
    assert [each.embedding_parameters for each in stages] == [TABLE, 0, 0, TABLE]


def test_the_fullest_stage_sets_the_cache():
    staged = replica(SMALL | {"num_hidden_layers": 3}, 2, pipeline_parallel=2)
    # The first stage has a table and two of the three layers, with two thirds of the 7 norms.
    weights_gib = 2 * (TABLE + 2 * LAYER + 7 * 1024 * 2 // 3) / GIB
    spare_gib = staged.budget_gib / 2 - weights_gib - (0.8 + 0.3 + 1.85)
    assert staged.kv_gib == pytest.approx(spare_gib * 3 / 2)
    tied = SMALL | {"tie_word_embeddings": True}
    added_gib = replica(tied, 2, pipeline_parallel=2).weights_gib - replica(tied).weights_gib
    assert added_gib * GIB == pytest.approx(2 * TABLE)


def test_only_the_last_stage_samples():
    staged = replica("Llama-3.1-8B", 2, pipeline_parallel=2)
    sampler_gib = 1024 * 128256 * 15.5 / GIB
    assert staged.overhead_gib == pytest.approx(0.8 + sampler_gib + 2 * (0.3 + 1.85))


def test_stages_do_not_repeat_a_latent_cache():
    one = 61 * 576 * 2
    assert replica("DeepSeek-R1", 16).request_bytes(1.0) == 16 * one
    assert replica("DeepSeek-R1", 16, pipeline_parallel=2).request_bytes(1.0) == 8 * one


def test_expert_parallelism_cures_blocks_that_do_not_divide():
    blocks = SPARSE | {
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128] * 2}
    }
    assert replica(blocks, 2).cuts_blocks  # 384 / 2 is a block and a half
    assert not replica(blocks, 2, expert_parallel=True).cuts_blocks
    assert not replica(SPARSE, 2).cuts_blocks


def test_whole_experts_need_less_padding():
    fields = SPARSE | {"quantization_config": {"quant_method": "mxfp4"}}
    saved_gib = (
        replica(fields, 2).weights_gib - replica(fields, 2, expert_parallel=True).weights_gib
    )
    assert saved_gib * GIB == pytest.approx(4 * 8 * 3 * 1024 * (512 - 384) * 4.25 / 8)


@pytest.mark.parametrize(
    ("fields", "gpus", "options", "reason"),
    [
        (SMALL, 3, {"pipeline_parallel": 2}, "3 GPUs cannot be divided into 2"),
        (SMALL, 8, {"pipeline_parallel": 8}, "4 layers cannot fill 8"),
        (SMALL, 2, {"expert_parallel": True}, "no experts"),
        (SPARSE | {"num_experts": 6}, 4, {"expert_parallel": True}, "6 experts do not divide"),
        (SMALL | {"intermediate_size": 2047}, 2, {}, "width of 2,047 does not divide"),
        ("Llama-3.1-405B", 4, {"pipeline_parallel": 2}, "budget of a pipeline stage"),
        (SAMPLES["Gemma-4-E2B"].config, 2, {"pipeline_parallel": 2}, "share a cache"),
    ],
)
def test_why_a_layout_would_not_start(fields, gpus, options, reason):
    assert reason in replica(fields, gpus, **options).why_not(100)


def test_gemmas_experts_are_not_its_mlp():
    fields = SPARSE | {"model_type": "gemma4_text"}
    settings = {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*mlp*", "*self_attn*"]}
    plain, mixed = model_from("m", fields), model_from("m", fields | {"quantization": settings})
    assert plain.weight_bytes - mixed.weight_bytes == 4 * 8 * 3 * 1024 * 384
