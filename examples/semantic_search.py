"""Finds the sentence that answers a question, with MiniLM's embeddings. It downloads 90 MB.

pip install ./apps/onnx huggingface_hub tokenizers
python examples/semantic_search.py [DEVICE] [QUESTION]
"""

import sys

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import crosswire as cw
from crosswire_onnx import InferenceSession

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough, and let it rise overnight.",
    "The last train to the coast leaves at nine.",
    "Jupiter is the largest of the planets.",
    "A puncture is mended with a patch and some glue.",
    "The central bank has raised interest rates.",
]


def main(device: str | None = None, question: str = "Which world is the biggest?") -> str:
    session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), device)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch([question, *SENTENCES])
    ids = cw.asarray([each.ids for each in encoded], device=device)
    mask = cw.asarray([each.attention_mask for each in encoded], device=device)
    # Crosswire's arrays go in, so the embeddings stay on the device.
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": cw.zeros_like(ids)}
    (tokens,) = session.run(None, feeds)
    embeddings = cw.sum(cw.where(mask[..., None] > 0, tokens, 0), axis=1)
    embeddings /= cw.linalg.vector_norm(embeddings, axis=1, keepdims=True)
    best = SENTENCES[int(cw.argmax(embeddings[1:] @ embeddings[0]))]
    print(f"{question}\n{best} (found on {embeddings.device})")
    return best


if __name__ == "__main__":
    main(*sys.argv[1:])
