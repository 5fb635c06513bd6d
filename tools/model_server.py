"""A real model server for tests: llama.cpp with SmolLM2-135M-Instruct, on loopback.

    python -m tools.model_server build    # needs the network, gguf, numpy and huggingface_hub
    python -m tools.model_server serve    # further arguments go to llama-server

Both use the folder MODEL_SERVER_DIR, by default build/model-server. `build` takes `llama-server`
from PATH, or else installs conda-forge's with micromamba.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

MODEL = "smol"
WINDOW = 8192
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_PACKAGE = "llama.cpp=9222=cpu*"
ROOT = Path(__file__).parents[1]
FOLDER = Path(os.environ.get("MODEL_SERVER_DIR") or ROOT / "build/model-server").absolute()
WEIGHTS = FOLDER / "smol.gguf"


def find_server():
    return shutil.which("llama-server", path=FOLDER / "llama/bin") or shutil.which("llama-server")


def command(*arguments):
    """One thread and no randomness, so that it is polite and its answers repeat."""
    server = find_server()
    if not (server and WEIGHTS.exists()):
        raise RuntimeError(f"no model server in {FOLDER}; run: python -m tools.model_server build")
    fixed = f"-a {MODEL} -c {WINDOW} --host 127.0.0.1 -t 1 -np 1 --temp 0 --offline --no-ui"
    return ["nice", server, "-m", str(WEIGHTS), *fixed.split(), *arguments]


def build():
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not find_server():
        if not shutil.which("micromamba"):
            sys.exit("Put llama-server on PATH, or micromamba, which can install it.")
        create = ["micromamba", "create", "-qy", "-p", FOLDER / "llama"]
        subprocess.run([*create, "-c", "conda-forge", LLAMA_PACKAGE], check=True)
    if not WEIGHTS.exists():
        unfinished = WEIGHTS.with_suffix(".part")
        convert(unfinished)
        unfinished.rename(WEIGHTS)


def download(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def convert(target):
    """Write the makers' weights as 8-bit GGUF. llama.cpp's own converter would need PyTorch."""
    import gguf

    config = json.loads(download("config.json"))
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    add_shape(writer, config)
    add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in read_tensors(download("model.safetensors")):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary pairs.
            halves = tensor.reshape(count, 2, tensor.shape[0] // count // 2, -1)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        name = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer, config):
    from gguf import TokenType

    tokenizer = json.loads(download("tokenizer.json"))
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [TokenType.CONTROL if t in special else TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])


def read_tensors(content):
    """The safetensors library cannot give numpy bfloat16, which is the top half of a float32."""
    import numpy as np

    (header_size,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + header_size])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        start, stop = (8 + header_size + offset for offset in entry["data_offsets"])
        bits = np.frombuffer(content[start:stop], np.uint16).astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(entry["shape"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build"]:
            build()
        case ["serve", *arguments]:
            os.execvp("nice", command(*arguments))
        case _:
            sys.exit(__doc__)
