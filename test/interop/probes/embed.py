"""Prints the embeddings of the texts on stdin, from Python's onnxruntime and tokenizers."""

import json
import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

folder = sys.argv[1]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.enable_truncation(256)
tokenizer.no_padding()
session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")


def embed(text: str) -> list[float]:
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    mean = session.run(None, feeds)[0][0].mean(axis=0)
    return (mean / np.linalg.norm(mean)).tolist()


print(json.dumps([embed(text) for text in json.load(sys.stdin)]))
