"""A model's config and sizes from Hugging Face. Weights are never downloaded."""

import logging
import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from gpuplan.core.allowed_files import is_fenced
from gpuplan.core.errors import InputError, shown
from gpuplan.readers.checkpoint import INDEX, SINGLE, Stored, of_headers, of_index

_INSTEAD = "or give the path of its config.json"


def fetch(hub_id: str) -> tuple[Path, Stored | None]:
    """Its config.json, in the library's own cache, and its checkpoint's size."""
    asked = shown(f"hf:{hub_id}")
    if is_fenced():
        raise InputError(f"{asked}: the web app fetches nothing; upload the model's config.json")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", hub_id, re.ASCII):
        raise InputError(f"{asked} is not a Hugging Face id; write it like hf:Qwen/Qwen3-8B")
    try:
        from huggingface_hub import errors
        from huggingface_hub.utils.logging import get_logger
    except ImportError:
        raise InputError(
            f"{asked} needs an extra: pip install 'gpuplan[hub]', {_INSTEAD}"
        ) from None
    log = get_logger()
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        return _fetched(hub_id)
    except InputError:
        raise
    except errors.GatedRepoError:
        fault = "is gated; accept its terms on Hugging Face and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        fault = "is not on Hugging Face, or is private; check the id and HF_TOKEN"
    except errors.RemoteEntryNotFoundError:
        fault = "has no config.json; name the model that it was made from"
    except Exception:  # the library's own messages may quote a header, and so the token
        fault = "could not be fetched; check the connection, HF_TOKEN and HF_HUB_OFFLINE"
    finally:
        log.setLevel(level)
    raise InputError(f"{asked} {fault}, {_INSTEAD}")


@cache
def _fetched(hub_id: str) -> tuple[Path, Stored | None]:
    import huggingface_hub as hf
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars("huggingface_hub")
    offline = False
    try:  # asked once, since a download would try again for half a minute
        hf.get_hf_file_metadata(hf.hf_hub_url(hub_id, "config.json"))
    except Exception as error:
        offline = not isinstance(error, HfHubHTTPError)
    download = partial(hf.hf_hub_download, hub_id, local_files_only=offline)
    config = Path(str(download("config.json")))
    revision = config.parent.name  # so that all the files are of one commit
    with suppress(EntryNotFoundError):
        download("hf_quant_config.json", revision=revision)
    with suppress(EntryNotFoundError):
        return config, of_index(Path(str(download(INDEX, revision=revision))))[0]
    if offline:
        return config, None
    with suppress(EntryNotFoundError):
        tensors = hf.parse_safetensors_file_metadata(hub_id, SINGLE, revision=revision).tensors
        return config, of_headers({name: vars(each) for name, each in tensors.items()})
    return config, None
