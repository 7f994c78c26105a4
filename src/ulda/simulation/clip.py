"""CLIP's text and image embeddings."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.errors import UldaError, reraise_out_of_memory
from ulda.io.files import PathLike, read_json
from ulda.models.clip_resnet import ClipResNet
from ulda.models.weights import (
    CLIP_FILES,
    CLIP_REPOSITORY,
    VIT_CLIP_REPOSITORY,
    pretrained_files,
    read_tensors,
    uninitialised,
)
from ulda.runtime.devices import Runtime

CONTEXT_LENGTH = 77
IMAGE_SIDE = 224
_TEXTS_AT_ONCE = 128
_LETTERS_IN_A_TOKEN = 4


@cache
def _tokenizer() -> Any:
    from open_clip import SimpleTokenizer  # open_clip takes seconds to import

    return SimpleTokenizer()


def _tokens(phrase: str) -> list[list[int]]:
    """The phrase in each of the 80 templates."""
    from open_clip import OPENAI_IMAGENET_TEMPLATES

    tokenizer = _tokenizer()
    texts = (template(phrase) for template in OPENAI_IMAGENET_TEMPLATES)
    return [
        [tokenizer.sot_token_id, *tokenizer.encode(text), tokenizer.eot_token_id] for text in texts
    ]


def knows_word(word: str) -> bool:
    """CLIP's tokens come from English captions, so other languages fall into short pieces."""
    return len(word) >= _LETTERS_IN_A_TOKEN * len(_tokenizer().encode(word))


def check_lengths(phrases: Iterable[str]) -> None:
    """The tokenizer would cut a long phrase short without a word."""
    for phrase in phrases:
        if (length := max(map(len, _tokens(phrase)))) > CONTEXT_LENGTH:
            raise UldaError(
                f"The prompt or phrase '{phrase:.60}...' is too long for CLIP: {length} tokens in "
                f"its template, of {CONTEXT_LENGTH} at most. "
                f"Drop about {length - CONTEXT_LENGTH} words."
            )


class _OpenClip:
    """One of OpenAI's models, and its text side."""

    def __init__(self, repository: str, weights: PathLike | None, runtime: Runtime) -> None:
        config, path = pretrained_files(repository, CLIP_FILES, weights)
        from open_clip import CLIP

        try:
            with uninitialised():
                model = CLIP(**read_json(config)["model_cfg"])
            model.load_state_dict(read_tensors(path))
        except (KeyError, RuntimeError, TypeError) as error:
            reraise_out_of_memory(error)
            raise UldaError(f"{path.parent} does not hold {repository}. Get it again.") from error
        status = path.stat()
        self.fingerprint = (str(path.resolve()), status.st_size, status.st_mtime_ns)
        """Identifies the weights, for cached embeddings."""
        self.device, self.progress = runtime.device, runtime.progress
        self.model = model.requires_grad_(False).eval().to(self.device)

    def texts(self, phrases: Sequence[str], templates: int = 80) -> Tensor:
        """Unit embeddings: the mean of the raw vectors over the templates, normalised."""
        check_lengths(phrases)
        rows = [row for phrase in phrases for row in _tokens(phrase)[:: 80 // templates]]
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        groups = [order[n : n + _TEXTS_AT_ONCE] for n in range(0, len(order), _TEXTS_AT_ONCE)]
        raw = torch.empty(len(rows), self.model.text_projection.shape[1], device=self.device)
        for group in (
            self.progress.track(groups, "Encoding text", len(groups)) if len(groups) > 8 else groups
        ):
            raw[group] = self._encode([rows[index] for index in group])
        return F.normalize(raw.unflatten(0, (len(phrases), -1)).mean(1), dim=-1)

    def _encode(self, rows: list[list[int]]) -> Tensor:
        """No token sees a later one, so the padding up to 77 positions can be left out."""
        model, length = self.model, max(map(len, rows))
        tokens = torch.tensor([row + [0] * (length - len(row)) for row in rows], device=self.device)
        x = model.token_embedding(tokens) + model.positional_embedding[:length]
        x = model.transformer(x, attn_mask=model.attn_mask[:length, :length])
        ends = x[range(len(rows)), [len(row) - 1 for row in rows]]
        return model.ln_final(ends) @ model.text_projection


class Clip(_OpenClip):
    """CLIP with the ResNet-50, whose low-level feature ULDA restyles."""

    def __init__(self, weights: PathLike | None, runtime: Runtime) -> None:
        super().__init__(CLIP_REPOSITORY, weights, runtime)
        tower = ClipResNet.from_clip(self.model.state_dict(), "visual.")
        self.tower = runtime.place(tower.requires_grad_(False))

    def pool(self, middle: Tensor) -> Tensor:
        """The unit embedding from layer3's output, through the unmodified layer4.

        Only the mean token asks a question of the attention pool, so the key and value maps
        are applied to that one query and its answer, and not to every token.
        """
        pool, x = self.model.visual.attnpool, self.tower.layer4(middle).flatten(2).mT
        x = torch.cat([x.mean(1, keepdim=True), x], 1) + pool.positional_embedding
        query = pool.q_proj(x[:, 0]).unflatten(1, (pool.num_heads, -1))
        keys, values = (p.weight.unflatten(0, query.shape[1:]) for p in (pool.k_proj, pool.v_proj))
        asked = torch.einsum("nhd,hdc->nhc", query, keys) / query.shape[2] ** 0.5
        answer = (asked @ x.mT).softmax(-1) @ x
        pooled = torch.einsum("nhc,hdc->nhd", answer, values).flatten(1) + pool.v_proj.bias
        return F.normalize(pool.c_proj(pooled).float(), dim=-1)

    def images(self, images: Tensor) -> Tensor:
        """Unit embeddings of RGB images of `IMAGE_SIDE` pixels."""
        images = self.tower.normalised(images).contiguous(memory_format=torch.channels_last)
        return self.pool(self.tower.middle(self.tower.low_level(images)))


def _build_resize_matrix(side: int, device: torch.device) -> Tensor:
    """Bicubic resizing to `IMAGE_SIDE` as a product, whose gradient is far faster to compute."""
    identity = torch.eye(side, device=device)[None, None]
    return F.interpolate(identity, (IMAGE_SIDE, side), mode="bicubic")[0, 0]


class VitClip(_OpenClip):
    """CLIP with ViT-B/32, which CLIPstyler uses."""

    def __init__(self, weights: PathLike | None, runtime: Runtime) -> None:
        super().__init__(VIT_CLIP_REPOSITORY, weights, runtime)
        both = torch.tensor([ClipResNet.mean, ClipResNet.std], device=self.device)
        self.mean, self.std = both[..., None, None]

    def images(self, images: Tensor) -> Tensor:
        """Unit embeddings of RGB images of any size."""
        rows, columns = (_build_resize_matrix(side, images.device) for side in images.shape[-2:])
        images = rows @ images @ columns.T
        return F.normalize(self.model.visual((images - self.mean) / self.std).float(), dim=-1)
