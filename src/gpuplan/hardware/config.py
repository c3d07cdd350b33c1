"""A config.json's language model under one set of names, and which of its fields go unread."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpuplan.core.errors import InputError, shown
from gpuplan.hardware.families import INNER_DEFAULTS, facts_of
from gpuplan.hardware.fields import Fields, count, names, section

# Each line is one field: the name that the code asks for, and then its other spellings.
_SPELLINGS = {
    line.split()[0]: line.split()
    for line in """
    hidden_size d_model n_embd n_embed
    num_hidden_layers n_layer n_layers num_layers
    num_attention_heads n_head n_heads num_heads
    num_key_value_heads num_kv_heads n_head_kv num_attention_groups attn_config.kv_n_heads
    head_dim kv_channels attention_head_dim
    intermediate_size ffn_hidden_size n_inner ffn_dim ff_intermediate_size \
        ffn_config.ffn_hidden_size
    vocab_size padded_vocab_size
    max_position_embeddings n_positions max_seq_len seq_length model_max_length \
        max_sequence_length n_ctx
    hidden_act hidden_activation activation_function mlp_hidden_act activation
    qkv_bias add_qkv_bias use_qkv_bias
    sliding_window sliding_window_size window_size
    sliding_window_pattern _sliding_window_pattern global_attn_every_n_layers \
        global_attention_every_n_layers
    layer_types layers_block_type hybrid_override_pattern attention_layers
    full_attention_interval layer_group_size
    attn_layer_indices full_attn_idxs
    attn_output_gate attention_output_gate mla_use_output_gate
    use_head_wise_attn_gate gating use_attention_gate
    num_experts n_routed_experts num_routed_experts num_local_experts moe_num_experts \
        ffn_config.moe_num_experts
    num_experts_per_tok top_k_experts experts_per_token num_experts_per_token moe_top_k moe_topk \
        moe_k ffn_config.moe_top_k
    moe_intermediate_size expert_intermediate_size expert_ffn_hidden_size expert_hidden_dim
    n_shared_experts num_shared_experts moe_num_shared_experts num_shared_expert
    shared_expert_intermediate_size moe_shared_expert_intermediate_size shared_intermediate_size \
        shared_experts_intermediate_size share_expert_dim share_expert_dims
    dense_intermediate_size intermediate_size_mlp first_dense_intermediate_size \
        mlp_only_intermediate_size prefix_dense_intermediate_size
    moe_latent_size routed_expert_hidden_size
    first_k_dense_replace num_dense_layers num_dense_blocks moe_layer_start_index
    decoder_sparse_step interleave_moe_layer_step moe_layer_interval
    moe_layers moe_layers_enum
    moe_layer_freq moe_every_n_layer is_moe_layer
    enable_moe_block use_moe is_moe
    mamba_d_state ssm_state_size state_size mamba_state_dim
    mamba_d_conv conv_kernel
    mamba_expand expand
    mamba_n_heads mamba_num_heads
    mamba_d_head mamba_head_dim
    mamba_n_groups n_groups
    mamba_dt_rank time_step_rank
    mamba_ssm_cache_dtype mamba_ssm_dtype
    linear_conv_kernel_dim linear_attn_config.short_conv_kernel_size short_conv_kernel_size
    use_full_rank_gate linear_attn_config.use_full_rank_gate
    linear_head_dim linear_attn_config.head_dim
    linear_num_heads linear_attn_config.num_heads
    index_head_dim indexer_head_dim sparse_attention_config.sparse_index_dim
    index_n_heads indexer_n_heads sparse_attention_config.sparse_num_index_heads
    index_kpool indexer_compress_ratio
    hc_mult hc_count
    index_topk_blocks sparse_attention_config.sparse_topk_blocks
    index_block_size sparse_attention_config.sparse_block_size
    num_nextn_predict_layers mtp_num_hidden_layers num_mtp_modules
    """.strip().splitlines()
}
_LANGUAGE_MODEL = ("text_config", "language_config", "llm_config")
_OPENED = ("attn_config", "ffn_config", "linear_attn_config", "sparse_attention_config")
_INHERITED = ("tie_word_embeddings", "quantization")
# Fields that the layers of some models have no use for, or that repeat what others say.
ORDINARY = re.findall(
    r"\w+",
    """model_type num_key_value_heads head_dim intermediate_size attention_bias sliding_window
    sliding_window_pattern use_sliding_window max_window_layers layer_types global_head_dim
    num_global_key_value_heads attention_k_eq_v qk_nope_head_dim qk_rope_head_dim
    qk_head_dim v_head_dim first_k_dense_replace decoder_sparse_step mlp_only_layers moe_layer_freq
    vision_config quantization_config compression_config quantization num_attention_heads
    full_attention_interval attn_layer_indices attn_layer_period attn_layer_offset attn_type_list
    hybrid_layer_pattern mlp_layer_types indexer_types index_topk_freq
    index_skip_topk_offset dense_intermediate_size attention_types vocab_size_per_layer_input
    cla_share_factor moe_layer_end_index moe_layers expert_layer_period
    expert_layer_offset use_mfa use_mla use_mixed_mlp_moe hidden_act block_size
    original_max_position_embeddings""",
)
# Words of fields that change memory in any model; and of those that may, in an unknown family.
_STRUCTURAL = re.compile(
    r"expert|moe|mamba|ssm|lora|ngram|recurren|sparse|latent|compress|hybrid|per_layer|memory"
    r"|(^|[_.])(ranks?|lowrank|conv\w*|linear|kv|index\w*|window|loops?|shar(e|ed|ing)|cross"
    r"|gat(e|ed|ing)|mla|swa|hc|cla|draft|state|cache|codebooks|ut|cycles|adapters?)([_.]|$)",
    re.IGNORECASE,
)
# A section with such keys describes a further network, unless it only joins two.
_NETWORK = re.compile(r"layer|depth|hidden|dim|embed|blocks")
_SHAPING = re.compile(r"size|dim|layer|head|width|attn|attention|block|emb|ffn|mlp|^n(um)?_|_num")
# Words of fields that say how a model is trained, run or scaled, and not how large it is.
_HARMLESS = re.compile(
    r"(^|[_.])(router?|routing|aux|loss|coeff?|jitter|noise|\w*drop\w*|capacity|\w*norm\w*|scoring"
    r"|scal(e|ing)|bias|method|impl\w*|backend|parallel|overlap|gemm|activation|act|fn|eps\w*"
    r"|init\w*|rope|rotary|mrope|token|mtp|nextn|multipliers?|\w*cap(ping)?|limits?|kernels"
    r"|fp32|softmax|alpha|beta|output(?=_(att|hid|sco|rou|pas))|keep|sinkhorn|strategy|clip|bound"
    r"|flash|fused?|pretraining|beams?|repeat|return|time_step|ignore|mup|sink|summary|alibi"
    r"|mm|image|video|vision|nope|eigval|dt_m..|log_max|checkpointing|unsloth|js|generation"
    r"|processor|projector|aligner|dual_chunk|blocksparse|silu|embedding_sharing|gate_type|granularity)"
    r"([_.]|$)|_groups?$|^_|chunk_size|moe_mode$|_attn_type$|_use_swiglu$|use_sparse_attention$"
    r"|\.(model_type|kda_layers|sparse_(local_block|score_type|disable_index_value))$"
)
_HARMLESS_NAMES = re.findall(
    r"\w+",
    """use_cache kda_safe_gate no_kda_lora index_local_blocks num_hash_layers hc_magnitude ep_size
    dim_model_base block_dim conv_dim conv_dim_out prefix_dense_sliding_window_pattern moe_gate
    for_llm_compressor is_llama_config context_window_size mamba_use_mlp mm_hidden_size
    index_kpool_compress index_kpool_always_select_tail split_ngram_parts ple_conv_kernel_size
    make_ngram_vocab_size_divisible_by number_of_conv_states auto_map task_specific_params
    label2id""",
)
_SIZE = re.compile(r"experts(_per|$)|(hidden|intermediate|ffn)_(size|dim)|_rank$|vision_config")
_NO_GENERATOR = re.compile(
    r"For(?!\w*(LM|Generation))[A-Z]|MaskedLM|Diffusion|^(?!.*(LMHead|Chat|Omni)).*Model(With|$)"
)


@dataclass(frozen=True)
class Config(Mapping[str, Any]):
    """Gives a field under any of its spellings, and remembers what it was asked for."""

    stated: Fields
    defaults: Fields = field(default_factory=dict)
    whole: Fields = field(default_factory=dict)  # the file, which may describe towers too
    family: str = ""
    known: bool = False  # whether that family has been checked against its code
    asked: set[str] = field(default_factory=set)

    def __getitem__(self, key: str) -> Any:
        spellings = _SPELLINGS.get(key, [key])
        self.asked.update(spellings)
        for name in spellings:
            if self.stated.get(name) is not None:
                return self.stated[name]
        return self.defaults[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.stated)

    def __len__(self) -> int:
        return len(self.stated)

    def changed(self, changes: Fields) -> "Config":
        return replace(self, stated={**self.stated, **changes})

    def agreed(self, key: str) -> int:
        """A count that several spellings may state, or zero."""
        counts = {name: count(self.stated, name, default=0) for name in _SPELLINGS[key]}
        if len({each for each in counts.values() if each}) > 1:
            both = " and ".join(name for name in counts if counts[name])
            raise InputError(f"{both} differ; keep the one that is right")
        return count(self, key, default=0)

    def skip(self, pattern: str) -> None:
        """Sets aside fields that describe a kind of layer that the model does not have."""
        self.asked.update(key for key in self.stated if re.search(pattern, key))

    def unread(self) -> list[str]:
        ordinary = {name for key in ORDINARY for name in _SPELLINGS.get(key, [key])}
        return [key for key in self.stated if key not in self.asked and key not in ordinary]

    def refuse_unread(self) -> None:
        stated = {key: self.stated[key] for key in self.unread()}
        if odd := sorted(set(_suspects(stated, self.known))):
            raise not_understood(*odd[:5])


def not_understood(*keys: str) -> InputError:
    return InputError(
        f"{', '.join(map(shown, keys))}: not understood, so this model's memory cannot be worked "
        "out; remove what does not change its size, or plan it from load tests without naming it"
    )


def _suspects(fields: Fields, known_family: bool) -> Iterator[str]:
    waiting: list[object] = [fields]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting += value
        elif isinstance(value, Mapping):
            for key in value:
                harmless = _HARMLESS.search(key) and not _SIZE.search(key)
                if not value[key] or harmless or key in _HARMLESS_NAMES:
                    continue
                network = key.endswith("_config") and _NETWORK.search(str(value[key]))
                shaping = not known_family and _SHAPING.search(key)
                if network or shaping or _STRUCTURAL.search(key):
                    yield key
                else:
                    waiting.append(value[key])


def language_model(whole: Fields) -> Config:
    if thinker := section(whole, "thinker_config"):  # vLLM serves only this of an omni model
        kept = [key for key in whole if not key.endswith("_config") or "quant" in key]
        whole = {key: whole[key] for key in kept} | dict(thinker)
    _refuse_other_models(whole)
    text = dict(whole)
    inner = next((section(whole, key) for key in _LANGUAGE_MODEL if whole.get(key)), {})
    if inner:
        flat = "num_hidden_layers" in whole
        kept = [key for key in whole if flat or key in _INHERITED or key.endswith("_config")]
        text = {key: whole[key] for key in kept if key not in _LANGUAGE_MODEL} | dict(inner)
    for key in _OPENED:
        text |= {f"{key}.{name}": value for name, value in section(text, key).items()}
        text.pop(key, None)
    if not (kind := inner.get("model_type") or whole.get("model_type")):
        raise InputError("model_type is missing; give the config.json of a Hugging Face model")
    family = re.sub(r"_text(_model)?$", "", str(kind))
    family = {"mistral3": "mistral"}.get(family, family)
    if family == "jetmoe":  # its attention is made of experts too, which no field says
        raise not_understood("model_type jetmoe")
    facts = facts_of(family)
    defaults = {**(INNER_DEFAULTS.get(family, {}) if inner else {}), **(facts or {})}
    return Config(text, defaults, whole, family, known=facts is not None)


def _refuse_other_models(whole: Fields) -> None:
    classes = names(whole, "architectures")
    sign = next((key for key in ("is_encoder_decoder", "type_vocab_size") if whole.get(key)), None)
    if whole.get("use_bidirectional_attention") is True or whole.get("is_causal") is False:
        sign = "its attention in both directions"
    if classes and all(map(_NO_GENERATOR.search, classes)):
        sign = f"architectures, {shown(classes[0])}"
    if sign:
        raise InputError(
            f"this is not a causal language model, going by {sign}; gpuplan sizes only those, so "
            "plan it from load tests without naming it"
        )
