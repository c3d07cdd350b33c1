"""The vision and audio encoders that a server loads beside a language model."""

import re

from gpuplan.hardware.config import Config, not_understood
from gpuplan.hardware.fields import Fields, count, names, optional, section

_TOWERS = ("vision_config", "audio_config", "visual", "img_processor", "mm_vision_tower")
# Parameters of encoders that configs give by name alone.
_NAMED = {"clip.vit.large": 304e6, "so400m": 428e6, "siglip.large": 316e6, "mobilenetv5": 300e6}
_NAMED |= {"radio": 655e6, "pixtral": 403e6, "gemma4_unified": 0}  # the last has no encoder
_DEPTH = ("num_hidden_layers", "depth", "layers", "num_layers", "vt_num_hidden_layers")
_DEPTH_OF_AUDIO = ("encoder_layers", "conf_num_hidden_layers", "num_blocks", "input_local_layers")
_HIDDEN = ("embed_dim", "vt_hidden_size", "hidden_size", "width", "d_model", "input_local_dim")
_WIDTH = ("intermediate_size", "vt_intermediate_size", "encoder_ffn_dim")


def tower_parameters(text: Config) -> int:
    text.skip(f"^({'|'.join(_TOWERS)})$")
    return sum(_tower(text.whole, key, text.family) for key in _TOWERS if text.whole.get(key))


def _tower(whole: Fields, key: str, family: str) -> int:
    """Its transformer layers and patch mergers, which are nearly all of it."""
    tower = {} if isinstance(whole[key], str) else section(whole, key)
    depth = count(tower, *_DEPTH, *_DEPTH_OF_AUDIO, default=0)
    hidden = count(tower, *_HIDDEN, default=0)
    if not depth or not hidden:
        named = (size for name, size in _NAMED.items() if re.search(name, str(whole[key]).lower()))
        if (size := next(named, None)) is None:
            raise not_understood(key)
        return round(size)
    width = count(tower, *_WIDTH, default=round(hidden * (optional(tower, "mlp_ratio") or 0)))
    if family.startswith("glm4v"):  # its intermediate_size is the merger's
        width = count(tower, "out_hidden_size", default=width)
    depth += count(tower, "num_global_layers", default=0)
    if not width:  # a conformer has two feed-forward networks and a convolution in each layer
        return depth * hidden**2 * (24 if key == "audio_config" else 12)
    gated = tower.get("hidden_act") == "silu" or family.startswith(("gemma4", "mistral"))
    merged = hidden * count(tower, "spatial_merge_size", default=0) ** 2
    mergers = 1 + len(names(tower, "deepstack_visual_indexes"))
    merger = merged * (merged + count(tower, "out_hidden_size", "hidden_size", default=hidden))
    return depth * hidden * (4 * hidden + (2 + gated) * width) + mergers * merger
