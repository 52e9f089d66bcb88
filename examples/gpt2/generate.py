"""Greedy generation with transformers' GPT-2, for docs/tutorial.md. --graph is the fix."""

import argparse
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, StaticCache

PROMPT, NEW = 32, 64


def plain(model: Any, prompt: Any) -> Any:
    more = {"max_new_tokens": NEW, "min_new_tokens": NEW, "do_sample": False}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), **more)


class Graphed:
    """Each graph replay makes a token and stores it as the next input, so the host never syncs."""

    def __init__(self, model: Any, prompt: Any) -> None:
        self.model, self.cache = model, StaticCache(model.config, max_cache_len=PROMPT + NEW)
        self.token = torch.zeros_like(prompt[:, :1])
        self.graph = torch.cuda.CUDAGraph()
        self.advance(prompt)
        self.advance(self.token)
        with torch.cuda.graph(self.graph):
            self.advance(self.token)

    def advance(self, tokens: Any) -> None:
        logits = self.model(tokens, past_key_values=self.cache, logits_to_keep=1).logits
        self.token.copy_(logits.argmax(-1))

    def __call__(self, model: Any, prompt: Any) -> Any:
        self.cache.reset()
        self.advance(prompt)
        tokens = [prompt, self.token.clone()]
        for _ in range(NEW - 1):
            self.graph.replay()
            tokens.append(self.token.clone())
        return torch.cat(tokens, dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", action="store_true")
    parser.add_argument("--requests", type=int, default=4)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(initializer_range=0.1)).eval()
        prompts = torch.randint(model.config.vocab_size, (options.requests + 1, 1, PROMPT))
    generate = Graphed(model, prompts[0]) if options.graph else plain
    generate(model, prompts[0])
    for prompt in prompts[1:]:
        with torch.cuda.nvtx.range("request"):
            tokens = generate(model, prompt)[0].tolist()
    print("the last tokens:", tokens[-8:])


if __name__ == "__main__":
    main()
